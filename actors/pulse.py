"""Two numbers that a rollout shares with its actor, even from a child process."""

import ctypes
from multiprocessing import sharedctypes

Pulse = ctypes.Array[ctypes.c_int64]

# TICKS rises with each environment step, which tells a slow rollout from a hung one.
# STOP asks the rollout to end early.
TICKS, STOP = range(2)


def new_pulse() -> Pulse:
    """A pulse in memory that can be handed to a child as it starts."""
    return sharedctypes.RawArray(ctypes.c_int64, 2)
