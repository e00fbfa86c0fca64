"""What a run has achieved, and the records that report it."""
