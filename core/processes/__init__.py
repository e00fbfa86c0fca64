"""Starts child processes, watches them for hangs, and ends them with all that they started."""
