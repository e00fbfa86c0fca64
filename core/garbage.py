"""Keeps Python's cycle collector from walking numba's heap again and again as it grows."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """For imports and the loading of kernels, which make much that lasts and little garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # or this would thaw what the program has frozen
            gc.freeze()
            gc.unfreeze()  # all is in the oldest generation now, without a walk
        if enabled:
            gc.enable()
