"""Batches of Gymnasium environments that are stepped in Python: separate ones, or a vector."""
