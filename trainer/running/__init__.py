"""The driver of a run, and what it does after each update."""
