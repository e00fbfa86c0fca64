"""Groundwork for numba's kernels. It knows nothing of reinforcement learning."""
