"""Python's and NumPy's functions, written again in the plain Python that can be translated.

None of these functions is ever called. Where the user's code calls the function that one replaces,
its source is translated instead. Tests on types, and on arguments that are left out, fold away.
"""

# Importing a module enters its idioms in the table of replacements.
from . import gymnasium  # noqa: F401
from .arrays import algebra, computing, joining, making, picking, reducing, searching, shaping  # noqa: F401
from .python import (  # noqa: F401
    builtins,
    dicts,
    functions,
    heaps,
    iterators,
    mathematics,
    objects,
    sequences,
    sets,
)
from .sampling import choosing, continuous, discrete, uniform  # noqa: F401
