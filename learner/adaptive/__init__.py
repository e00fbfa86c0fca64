"""Learning that fits itself to a task: its units, its noise, and how far the run has got."""
