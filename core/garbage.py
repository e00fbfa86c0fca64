"""Keeps Python's cycle collector from walking numba's heap again and again as it grows."""

import contextlib
import gc
import io
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the collector during imports or the loading of kernels, which make little garbage."""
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


def flush_files() -> None:
    """Flush every open file that is not frozen, then finalise what is garbage.

    The collector closes the layers of a file in any order, so it may lose what is buffered.
    """
    for thing in gc.get_objects():
        if issubclass(type(thing), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):  # it is closed, or its reader has gone
                thing.flush()
    gc.collect()
