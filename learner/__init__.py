"""The parameter server, returns, losses, the optimiser and staleness."""
