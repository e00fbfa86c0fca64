"""Config, engines, the run loop, supervision, run folders and experiments."""
