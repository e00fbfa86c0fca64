"""The parts of which a network is a chain: a CNN or the user's model, an MLP and a GRU."""
