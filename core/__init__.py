"""What any layer needs: errors, encoding, files and child processes. It imports no numba."""
