"""Moves the state of environments between Python objects and the heap of a translation."""
