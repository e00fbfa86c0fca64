"""The layers of an MLP. Each is one file, with its class as `LAYER`."""
