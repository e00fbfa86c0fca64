"""What benches and searches share: their options, their jobs, resuming and scoring."""
