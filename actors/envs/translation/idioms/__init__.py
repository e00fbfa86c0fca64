"""Python's and NumPy's functions, written again in the plain Python that can be translated.

None of these functions is ever called. Where the user's code calls the function that one replaces,
its source is translated instead. Tests on types, and on arguments that are left out, fold away.
"""
