"""Plays a run's policy: to score it, during training or after it, or to record a dataset."""
