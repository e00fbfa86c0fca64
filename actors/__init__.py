"""The actor, its rollouts, and the Gymnasium and compiled environments it steps."""
