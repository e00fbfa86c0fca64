"""Benchmarks and searches: many runs, interleaved, and what can be concluded from them."""
