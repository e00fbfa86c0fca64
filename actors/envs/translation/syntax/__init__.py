"""Walks syntax trees, with every call inlined and every constant folded."""
