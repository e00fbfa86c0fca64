"""Chooses the actions of a batch of environments, and records their steps in a rollout."""
