"""Numbers, containers, arrays and generators, as instructions. Idioms are made of these."""
