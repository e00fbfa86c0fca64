"""The built-in convolutional networks, compiled."""
