"""Heads, which turn a network's outputs into actions in the units of `ActionLayout`."""
