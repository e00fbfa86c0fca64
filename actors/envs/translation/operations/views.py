"""The shapes of arrays, and views that show the same memory in other shapes."""

import numpy as np

from ..machine.code import Word, same, select
from ..machine.flow import branch, fail, require, split_fields
from ..machine.kinds import Const
from ..machine.values import Value, boolean, integer, record
from .arrays import Array, Shape, axis_of, copied, flattened, is_array, product, shape_from
from .numbers import index_of
from .registry import primitive


@primitive(np.ndarray.shape)
def _shape(array: Value) -> Value:
    return record(tuple, list(map(integer, Array.of(array).shape)))


@primitive(np.ndarray.size)
def _size(array: Value) -> Value:
    return integer(Array.of(array).size)


@primitive(np.ndarray.ndim)
def _ndim(array: Value) -> Value:
    return integer(len(Array.of(array).shape))


@primitive(np.ndarray.dtype, np.generic.dtype)
def _dtype(array: Value) -> Value:
    return Value(Const(array.kind.detail if is_array(array) else np.dtype(array.cls)))


@primitive(np.ndarray.__len__)
def _length(array: Value) -> Value:
    shape = Array.of(array).shape
    return integer(shape[0]) if shape else fail(TypeError)


@primitive(np.ndarray.ravel)
def _ravel(array: Value) -> Value:
    return flattened(Array.of(array)).value


def _filled_in(wanted: Shape, size: Word) -> Shape:
    """A shape with this many entries, in which a constant -1 stood for the rest."""
    shape = list(wanted)
    if -1 in shape:
        rest = product([side for side in shape if side != -1])
        require(rest > 0, ValueError)
        shape[shape.index(-1)] = size // rest
    for side in shape:
        require(side >= 0, "a shape has a side below 0")
    require(same(product(shape), size), ValueError)
    return shape


def _as_view(array: Array, shape: Shape) -> tuple[Word, Array]:
    """Whether a view of another shape can show an array's entries, and that view.

    The entries form evenly spaced runs. Each run must begin where an axis of the view does.
    """
    spans = [product(shape[axis + 1 :]) for axis in range(len(shape))]  # of one step, in entries
    strides: list[Word] = [span * array.dtype.itemsize for span in spans]
    is_possible: Word = 1
    expected: Word = array.dtype.itemsize
    inner: Word = 1
    for side, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        begins_run = (side > 1) & (same(stride, expected) ^ 1) & (array.size > 0)
        is_aligned, unit = same(inner, 1), select(inner > 0, inner, 1)
        for axis, span in enumerate(spans):
            is_aligned |= same(span, inner)
            is_outer = begins_run & (span >= inner)
            strides[axis] = select(is_outer, span // unit * stride, strides[axis])
        is_possible &= select(begins_run, is_aligned, 1)
        expected, inner = select(side > 1, stride * side, expected), inner * side
    return is_possible, array._replace(shape=shape, strides=strides)


@primitive()
def reshape(value: Value, wanted: Value) -> Value:
    """An array in another shape: a view if there is one, and otherwise a copy."""
    array = Array.of(value)

    def to(given: Value) -> Value:
        shape = _filled_in(shape_from(given), array.size)
        if array.is_contiguous() == 1:
            return array.reshaped(shape).value
        is_possible, view = _as_view(array, shape)
        return branch(is_possible, lambda: view.value, lambda: copied(array).reshaped(shape).value)

    return split_fields(wanted, to)


@primitive()
def transposed(value: Value, axes: Value) -> Value:
    """A view with an array's axes in this order."""
    array = Array.of(value)
    order = [axis_of(axis, len(array.shape)) for axis in axes.constant]
    require(sorted(order) == list(range(len(array.shape))), ValueError)
    shape, strides = ([sides[axis] for axis in order] for sides in (array.shape, array.strides))
    return array._replace(shape=shape, strides=strides).value


@primitive()
def broadcast(array: Value, shape: Value) -> Value:
    """A view of an array in a shape to which it broadcasts."""
    return split_fields(shape, lambda x: Array.of(array).broadcast(shape_from(x)).value)


@primitive()
def diagonal(value: Value) -> Value:
    """A view of the main diagonal of an array's first two axes, which becomes its last axis."""
    array = Array.of(value)
    require(len(array.shape) > 1, ValueError)
    (rows, columns, *shape), (down, across, *strides) = array.shape, array.strides
    length = select(rows < columns, rows, columns)
    return array._replace(shape=[*shape, length], strides=[*strides, down + across]).value


@primitive()
def is_contiguous(array: Value) -> Value:
    """Whether an array's entries lie side by side, in C's order."""
    return boolean(Array.of(array).is_contiguous())


@primitive()
def windows(value: Value, axis: Value, length: Value) -> Value:
    """A view with each run of this length along an axis, on a new last axis."""
    array, size = Array.of(value), index_of(length)
    along, shape = axis_of(axis.constant, len(array.shape)), list(array.shape)
    require((size >= 0) & (size <= shape[along]), ValueError)
    shape[along] -= size - 1
    strides = [*array.strides, array.strides[along]]
    return array._replace(shape=[*shape, size], strides=strides).value
