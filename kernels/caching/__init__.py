"""Keeps the machine code of kernels between runs."""
