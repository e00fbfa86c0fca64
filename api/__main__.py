"""`python -m yimpala`."""

from .cli import main

main()
