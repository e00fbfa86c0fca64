"""What a run has achieved, and the records that tell of it."""
