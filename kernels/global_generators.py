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
    """A process that has not imported it has no compiled code, and is spared the import."""
    return sys.modules.get("numba._helperlib")


def _numbas() -> tuple[int, ...]:
    """Those behind `random` and `np.random` in compiled code. Each thread has its own."""
    return (_numba().rnd_get_py_state_ptr(), _numba().rnd_get_np_state_ptr()) if _numba() else ()


def seed_compiled(seed: int) -> None:
    """Seed this thread's compiled code alone."""
    for offset, state in enumerate(_numbas()):
        _numba().rnd_seed(state, (seed + offset) % 2**32)


def states() -> list[Any]:
    """The states of Python's generator, of NumPy's, and of this thread's in numba."""
    compiled = (_numba().rnd_get_state(pointer) for pointer in _numbas())
    return [random.getstate(), np.random.get_state(legacy=False), *compiled]  # noqa: NPY002


@contextlib.contextmanager
def seeded(seed: np.random.SeedSequence) -> Iterator[None]:
    """Seed them all for a while, and put the caller's back afterwards.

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
        for pointer, state in zip(_numbas(), compiled, strict=False):
            _numba().rnd_set_state(pointer, state)


def seed_all(seed: np.random.SeedSequence) -> None:
    """For a process that is ours alone."""
    first, second, third = seed.generate_state(3).tolist()
    random.seed(first)
    np.random.seed(second)  # noqa: NPY002
    seed_compiled(third)


@contextlib.contextmanager
def entropy_from(source: random.Random) -> Iterator[None]:
    """For a while, a generator that this thread makes or seeds with None is seeded from `source`.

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
