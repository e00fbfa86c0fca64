"""Pictures of runs and benches, as PNG files."""
