"""Idioms for the builtins, and for the modules that come with Python."""
