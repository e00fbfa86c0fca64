"""Plays whole episodes with frozen policies and rules, to score, record or film them."""
