"""Environments that wait: each runs in a process of its own, and many are under way at once."""
