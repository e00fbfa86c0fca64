"""Environments that numba compiles: the user's own, and equivalents of the classic tasks."""
