"""Idioms for random generators. Each draws what the real one does, and leaves the same state."""
