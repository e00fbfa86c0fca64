"""A few numbers that busy code shares with its watcher, even from a child process."""

import mmap

Heartbeat = memoryview

# TICKS rises with each environment step, which tells a slow rollout from a hung one.
# STOP asks the rollout to end early. CLOSING counts the environments that are being closed.
TICKS, STOP, CLOSING = range(3)
HEARTBEAT_BYTES = 24


def new_heartbeat(descriptor: int = -1) -> Heartbeat:
    """A heartbeat in the file with this descriptor, or in private memory."""
    return memoryview(mmap.mmap(descriptor, HEARTBEAT_BYTES)).cast("q")
