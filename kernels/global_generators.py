"""The generators that an environment may draw from unasked: Python's, NumPy's and numba's."""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np


def _numba() -> Any:
    """A process that has not imported it has no compiled code, and is spared the import."""
    return sys.modules.get("numba._helperlib")


def _numbas() -> tuple[int, ...]:
    """Those behind `random` and `np.random` in compiled code. Each thread has its own."""
    return (_numba().rnd_get_py_state_ptr(), _numba().rnd_get_np_state_ptr()) if _numba() else ()


def seed_compiled(seed: int) -> None:
    """Seed this thread's compiled code alone."""
    for offset, state in enumerate(_numbas()):
        _numba().rnd_seed(state, (seed + offset) % 2**32)


@contextlib.contextmanager
def seeded(seed: np.random.SeedSequence) -> Iterator[None]:
    """Seed them all for a while, and put the caller's back afterwards.

    Off the main thread it leaves alone those that all threads share, which may be in use.
    """
    if threading.current_thread() is not threading.main_thread():
        seed_compiled(int(seed.generate_state(3)[2]))
        yield
        return
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    compiled = [(state, _numba().rnd_get_state(state)) for state in _numbas()]
    seed_all(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        for saved in compiled:
            _numba().rnd_set_state(*saved)


def seed_all(seed: np.random.SeedSequence) -> None:
    """For a process that is ours alone."""
    first, second, third = seed.generate_state(3).tolist()
    random.seed(first)
    np.random.seed(second)  # noqa: NPY002
    seed_compiled(third)
