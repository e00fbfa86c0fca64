"""The machine, what is installed on it, and what holds a run back."""
