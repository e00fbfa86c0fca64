"""Environments that numba compiles: the user's own, and twins of the classic tasks."""
