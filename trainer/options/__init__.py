"""The options of a run: declared, checked, and read from files."""
