"""Two numbers that a rollout shares with its actor, even from a child process."""

import mmap

Pulse = memoryview

# TICKS rises with each environment step, which tells a slow rollout from a hung one.
# STOP asks the rollout to end early.
TICKS, STOP = range(2)
PULSE_BYTES = 16


def new_pulse(descriptor: int = -1) -> Pulse:
    """A pulse in the file with this descriptor, or in private memory."""
    return memoryview(mmap.mmap(descriptor, PULSE_BYTES)).cast("q")
