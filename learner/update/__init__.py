"""Runs an algorithm's stages over a batch, in shards that a team of threads shares."""
