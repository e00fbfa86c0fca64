"""Translates an environment that is written in plain Python into machine code."""
