"""Makes environments and steps a batch of them, through Gymnasium or compiled."""
