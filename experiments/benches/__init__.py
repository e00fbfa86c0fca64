"""The four kinds of bench, and how their runs are trained, measured and stored."""
