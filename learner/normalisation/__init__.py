"""Running statistics that bring observations and rewards to a common scale."""
