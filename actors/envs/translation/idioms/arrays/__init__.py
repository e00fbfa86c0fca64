"""Idioms for the functions of NumPy, and for the methods of its arrays."""
