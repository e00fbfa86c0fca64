"""A part that PyTorch computes: a CNN, the user's own model, or the MLP on a GPU."""
