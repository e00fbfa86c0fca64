"""The generators that an environment may draw from unasked: Python's, NumPy's and numba's."""

import contextlib
import functools
import os
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np


def _numba() -> Any:
    """Numba's C helpers, or None in a process that has not imported numba and needs none."""
    return sys.modules.get("numba._helperlib")


def _numba_states() -> tuple[int, ...]:
    """Pointers to this thread's generators for `random` and `np.random` in compiled code."""
    return (_numba().rnd_get_py_state_ptr(), _numba().rnd_get_np_state_ptr()) if _numba() else ()


def seed_compiled(seed: int) -> None:
    """Seed only the generators that compiled code uses in this thread."""
    for offset, state in enumerate(_numba_states()):
        _numba().rnd_seed(state, (seed + offset) % 2**32)


def states() -> list[Any]:
    """The states of Python's generator, of NumPy's, and of this thread's in numba."""
    compiled = (_numba().rnd_get_state(pointer) for pointer in _numba_states())
    return [random.getstate(), np.random.get_state(legacy=False), *compiled]  # noqa: NPY002


@contextlib.contextmanager
def seeded(seed: np.random.SeedSequence) -> Iterator[None]:
    """Seed all the global generators for a while, and restore their states afterwards.

    Off the main thread it leaves alone those that all threads share, which may be in use.
    """
    if threading.current_thread() is not threading.main_thread():
        seed_compiled(int(seed.generate_state(3)[2]))
        yield
        return
    python, numpy, *compiled = states()
    seed_all(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        for pointer, state in zip(_numba_states(), compiled, strict=False):
            _numba().rnd_set_state(pointer, state)


def seed_all(seed: np.random.SeedSequence) -> None:
    """Seed all the global generators for good. Use it only in a process of our own."""
    first, second, third = seed.generate_state(3).tolist()
    random.seed(first)
    np.random.seed(second)  # noqa: NPY002
    seed_compiled(third)


@contextlib.contextmanager
def entropy_from(source: random.Random) -> Iterator[None]:
    """Seed from `source` each generator that this thread makes or seeds with None meanwhile.

    Other threads and forked processes still get the system's entropy.
    """
    owner, numpy_module = (os.getpid(), threading.get_ident()), np.random.bit_generator
    system_bits, plain_seed = getattr(numpy_module, "randbits"), random.Random.seed  # noqa: B009

    def bits(count: int) -> int:
        is_ours = owner == (os.getpid(), threading.get_ident())
        return source.getrandbits(count) if is_ours else int(system_bits(count))

    def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
        plain_seed(generator, bits(128) if a is None else a, version)

    replacements = [
        (numpy_module, "randbits", bits),  # SeedSequence(None) calls it
        (random.Random, "seed", seed),
        (random, "seed", functools.partial(seed, random.getstate.__self__)),  # type: ignore[attr-defined]
    ]
    with contextlib.ExitStack() as undo:
        for holder, name, replacement in replacements:
            undo.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, replacement)
        yield
