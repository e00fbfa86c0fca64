"""The shorter code of kernels does what Python does."""

import gc
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import pytest

from yimpala.kernels.jit import kernel, stored_generator, typed_once


@kernel
def mix(table, start, stop):
    total = 0.0
    if start > stop:
        only_here = table[-1, 0]
    for i in range(start, stop):
        table[i, -1] = i / 2
        total += table[i, 1] * table[i][0]
    for i in range(stop, start, -2):
        total -= i
    return only_here if start > stop else total


@kernel
def extremes(a, b):
    return min(a, b), max(a, b), min(b, a), max(b, a), int(a)


@pytest.mark.parametrize("every", [1, 2])
@pytest.mark.parametrize(("start", "stop"), [(0, 3), (-2, 1), (1, 1), (2, 0)])
def test_items_and_loops(every, start, stop):
    ours, pythons = (np.arange(18, dtype=np.int32).reshape(3, 6)[:, ::every] for _ in range(2))
    assert mix(ours, start, stop) == mix.py_func(pythons, start, stop)
    np.testing.assert_array_equal(ours, pythons)


@pytest.mark.parametrize("b", [3, math.nan])
def test_min_max_and_int(b):
    np.testing.assert_equal(extremes(-2.5, b), extremes.py_func(-2.5, b))


def test_a_stored_generator_lives_as_long_as_its_memory():
    class Watched(np.random.PCG64):
        pass

    memory = stored_generator(np.random.Generator(bits := Watched()))
    alive = weakref.ref(bits)
    del bits
    gc.collect()
    assert alive()
    del memory
    gc.collect()
    assert not alive()


class Nested(NamedTuple):
    numbers: Any
    rest: Any


Nested.__module__ = f"yimpala.{__name__}"  # only our own tuples are read in place


@kernel
def add_up(given):
    return given.numbers[1] + given.rest[0] + given.rest[1][0]


@pytest.mark.parametrize("wrong", [(np.ones(2, np.int8), (1, np.ones(1))), (np.ones(2), (1, None))])
def test_a_named_tuple_is_read_from_python_and_checked(wrong):
    call = typed_once(add_up)
    assert call(Nested(np.array([0.0, 1.0]), (20, np.array([300.0])))) == 321
    with pytest.raises(TypeError, match="a field of Nested"):
        call(Nested(*wrong))
