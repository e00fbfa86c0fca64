"""The results of a bench, their statistics, and what can be concluded from them."""
