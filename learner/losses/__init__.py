"""What algorithms compose their updates from: stages, returns and the terms of a loss."""
