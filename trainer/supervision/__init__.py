"""Keeps a run's roles alive, and stops it on a signal."""
