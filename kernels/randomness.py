"""The random stream that kernels draw actions from: SplitMix64 (Steele, Lea and Flood 2014).

Handing a NumPy generator to a kernel costs more than a step of most environments.
"""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Ints
from .jit import kernel

Stream = NDArray[np.uint64]
u64 = np.uint64


def generator(seed: int, *key: int) -> np.random.Generator:
    """A generator named by a seed and a key, so that a resume has no state to restore."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def named_stream(seed: int, key: int) -> Stream:
    """A stream that follows from two numbers, and is quicker to make than a generator."""
    return np.frombuffer(bytearray(hashlib.sha256(b"%d %d" % (seed, key)).digest()[:8]), u64)


def new_stream(rng: np.random.Generator) -> Stream:
    """A new stream, whose whole state is one number drawn from `rng`."""
    return rng.integers(2**64, size=1, dtype=u64)


@kernel
def uniform(stream: Stream) -> float:
    """Draw a number uniformly from [0, 1)."""
    stream[0] += u64(0x9E3779B97F4A7C15)
    z = stream[0]
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return float((z ^ (z >> u64(31))) >> u64(11)) * 2.0**-53


@kernel
def normal(stream: Stream) -> float:
    """Draw a standard normal number, by Box and Muller's transform."""
    radius = math.sqrt(-2 * math.log(1 - uniform(stream)))
    return radius * math.cos(np.float32(2 * math.pi * uniform(stream)))


@kernel
def shuffle(values: Ints, stream: Stream) -> None:
    """Shuffle values in place, by Fisher and Yates's method."""
    for i in range(len(values) - 1, 0, -1):
        j = int(uniform(stream) * (i + 1))
        values[i], values[j] = values[j], values[i]
