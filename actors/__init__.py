"""The actor, its rollouts, the environments that it steps, and the playing of whole episodes."""
