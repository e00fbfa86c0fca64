"""The search for good options, on Optuna."""
