"""One file for each algorithm, named as `--algo` names it, with its class as `ALGORITHM`."""
