"""Spaces, networks, distributions, normalisation and the loadable policy."""
