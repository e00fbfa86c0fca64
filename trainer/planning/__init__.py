"""From the user's options to the plan of a run."""
