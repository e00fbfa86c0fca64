"""Tells the user when kernels are being compiled, and lets a signal cut that short."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import event

from ...core.garbage import gc_paused
from ...kernels.caching.folder import cache_folder
from .signals import Interrupted, Signals


class _Listener(event.Listener):  # type: ignore[misc]
    """Hears from numba of each compilation, announces the first, and raises after a signal."""

    has_announced = False  # in this process

    def __init__(self, remark: Callable[[str], None], signals: Signals) -> None:
        self._remark, self._signals = remark, signals

    def on_start(self, compilation: Any) -> None:
        if self._signals.number:
            raise Interrupted(self._signals.number)
        if not _Listener.has_announced:
            _Listener.has_announced = True
            self._remark(
                "Compiling kernels. This takes some seconds, on the first run only."
                if cache_folder()
                else "Compiling kernels. To keep them, set NUMBA_CACHE_DIR to a writable folder."
            )

    def on_end(self, compilation: Any) -> None:
        pass


@contextlib.contextmanager
def announcing(remark: Callable[[str], None], signals: Signals) -> Iterator[None]:
    """Announce any compilation in this block. Loading from numba's cache does not count as one."""
    with event.install_listener("numba:compile", _Listener(remark, signals)), gc_paused():
        yield
