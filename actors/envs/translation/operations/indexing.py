"""Reads and writes parts of arrays, by integers, slices, masks and arrays of indices."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..machine.code import Word, below, load, same, scratch, select, store
from ..machine.flow import branch, fail, require, split, split_all, split_fields, times
from ..machine.kinds import BOOLS, FLOATS
from ..machine.values import Value, integer, record
from .arrays import Array, apart_from, common_shape, copied, each, is_array, new_array
from .containers import is_short_tuple, item_at, length_of, position, slice_range
from .converting import is_sequence, to_array
from .numbers import as_number, nonzero
from .registry import primitive


class _Picker(NamedTuple):
    """An array of indices, with the length and the stride of the axis that they pick from."""

    indices: Array
    length: Word
    stride: Word


class _Selection(NamedTuple):
    """The entries that an index picks: those of a view, each moved by what some arrays hold."""

    view: Array
    pickers: Sequence[_Picker]
    is_entry: bool
    picked_axes: range  # of the view: those that the arrays of indices have made

    def each(self, other: Array, body: Callable[[Word, Word], None]) -> None:
        """Write `body(offset, other's offset)` for each entry."""

        def at(offset: Word, theirs: Word, *places: Word) -> None:
            for (indices, length, stride), place in zip(self.pickers, places, strict=True):
                index = indices.get(place).word
                index = index + select(index < 0, length, 0)
                require(below(index, length), "an array of indices has one that is out of range")
                offset = offset + index * stride
            body(offset, theirs)

        each(self.view.shape, [self.view, other, *(x.indices for x in self.pickers)], at)

    def new_result(self) -> Array:
        """Room for the entries. As in NumPy, the picked axes are the outermost in memory."""
        view, picked = self.view, self.picked_axes
        rest = [axis for axis in range(len(view.shape)) if axis not in picked]
        order = [*picked, *rest]
        strides = [view.strides[axis] if axis in rest else 0 for axis in order]
        model = view._replace(shape=[view.shape[axis] for axis in order], strides=strides)
        out = new_array(model.shape, view.dtype, like=[model])
        strides = [out.strides[order.index(axis)] for axis in range(len(order))]
        return out._replace(shape=view.shape, strides=strides)


def _nonzero(array: Array) -> list[Array]:
    """The indices of an array's true entries, by axis."""
    require(bool(array.shape), ValueError)
    count = scratch([0])
    each(array.shape, [array], lambda at: store(count, 0, load(count) + nonzero(array.get(at))))
    total = load(count)
    outs = [new_array([total], np.int64) for _ in array.shape]
    store(count, 0, 0)

    def note(indices: Sequence[Word]) -> None:
        for out, index in zip(outs, indices, strict=True):
            out.set(load(count) * 8, integer(index))
        store(count, 0, load(count) + 1)

    def walk(view: Array, indices: Sequence[Word]) -> None:
        if view.shape:
            times(view.shape[0], lambda index: walk(view.row(index), [*indices, index]))
        else:
            branch(nonzero(view.get(view.offset)), lambda: note(indices))

    walk(array, ())
    return outs


@primitive(np.ndarray.nonzero)
def _nonzero_of(array: Value) -> Value:
    return record(tuple, [indices.value for indices in _nonzero(Array.of(array))])


def _axes_taken(item: Value) -> int:
    if is_array(item) and item.kind.detail.kind == "b":
        return len(Array.of(item).shape)
    return int(item.cls not in (type(None), type(...)))


def _select(array: Array, items: Sequence[Value]) -> _Selection:
    spare = len(array.shape) - sum(map(_axes_taken, items))
    require(spare >= 0, IndexError)
    axes, offset = list(zip(array.shape, array.strides, strict=True)), array.offset
    kept: list[tuple[Word, Word]] = []
    pickers: list[_Picker] = []
    places = []  # for each integer and array: how many axes are kept before it
    for item in items:
        if item.cls is type(None):
            kept.append((1, 0))
        elif item.cls is type(...):
            kept, axes = kept + axes[:spare], axes[spare:]
        elif item.cls is slice:
            length, stride = axes.pop(0)
            first, step, count = slice_range(item, length)
            kept.append((count, stride * step))
            offset = offset + select(count > 0, first, 0) * stride
        else:
            places.append(len(kept))
            if is_array(item):
                pickers += [_Picker(x, *axes.pop(0)) for x in _indices(Array.of(item), axes)]
            elif item.cls in BOOLS:
                fail("an array is indexed by a single truth value")
            else:
                require(item.cls not in FLOATS and bool(as_number(item)), IndexError)
                length, stride = axes.pop(0)
                offset = offset + position(item, length) * stride
    # As in NumPy, the arrays' axes stay in place unless a slice separates them.
    at = places[0] if len(set(places)) == 1 else 0
    kept += axes
    view = array._replace(offset=offset, shape=[x for x, _ in kept], strides=[x for _, x in kept])
    return _with_pickers(view, pickers, at, any(item.cls is type(...) for item in items))


def _with_pickers(
    view: Array, pickers: Sequence[_Picker], at: int, has_ellipsis: bool
) -> _Selection:
    """A selection whose view has the common shape of the arrays of indices before axis `at`."""
    common = common_shape([picker.indices.shape for picker in pickers])
    shape = [*view.shape[:at], *common, *view.shape[at:]]

    def spread(picker: _Picker) -> _Picker:
        own = picker.indices.broadcast(common).strides
        strides = [*[0] * at, *own, *[0] * (len(view.shape) - at)]
        return picker._replace(indices=picker.indices._replace(shape=shape, strides=strides))

    strides = [*view.strides[:at], *[0] * len(common), *view.strides[at:]]
    return _Selection(
        view._replace(shape=shape, strides=strides),
        pickers=list(map(spread, pickers)),
        is_entry=not shape and not has_ellipsis,
        picked_axes=range(at, at + len(common)),
    )


def _indices(given: Array, axes: Sequence[tuple[Word, Word]]) -> list[Array]:
    """The arrays of integers that an array in an index stands for."""
    if given.dtype.kind == "b":
        for side, (length, _) in zip(given.shape, axes, strict=False):
            require(same(side, length), IndexError)
        return _nonzero(given)
    if given.dtype.kind not in "iu":  # as an empty list's array is
        require(same(given.size, 0), IndexError)
        return [copied(given, np.int64)]
    return [given]


def _with_selection(array: Value, index: Value, use: Callable[[_Selection], Value | None]) -> Value:
    def for_index(one: Value) -> Value:
        items = one.fields if is_short_tuple(one) else [one]
        if one.cls is tuple and not is_short_tuple(one):  # of unknown length, so one for each axis
            items = _one_for_each_axis(one, len(Array.of(array).shape))
        items = [to_array(item) if is_sequence(item) else item for item in items]
        return split_all(items, lambda *known: use(_select(Array.of(array), known)))

    return split_fields(index, for_index)


def _one_for_each_axis(indices: Value, ndim: int) -> list[Value]:
    require(same(length_of(indices), ndim), "a tuple of changing length indexes an array")
    return [item_at(indices, at) for at in range(ndim)]


def array_item(array: Value, index: Value) -> Value:
    """`array[index]`."""

    def read(selection: _Selection) -> Value:
        view = selection.view
        if not selection.pickers:
            return view.get(view.offset) if selection.is_entry else view.value
        out = selection.new_result()
        selection.each(out, lambda at, to: out.set(to, view.get(at)))
        return out.get(0) if selection.is_entry else out.value

    return _with_selection(array, index, read)


def set_array_item(array: Value, index: Value, value: Value) -> None:
    """`array[index] = value`."""
    Array.of(array).buffer.kind.contents.is_changed = True

    def write(selection: _Selection, given: Value) -> None:
        view = selection.view
        pickers = [x._replace(indices=apart_from(view, x.indices)) for x in selection.pickers]
        selection = selection._replace(pickers=pickers)
        if not is_array(given):
            selection.each(view, lambda to, _: view.assign(to, given))
            return
        require(not (selection.is_entry and Array.of(given).shape), "an entry is set to an array")
        source = apart_from(view, Array.of(given)).broadcast(view.shape)
        selection.each(source, lambda to, at: view.set(to, source.get(at)))

    def for_value(one: Value) -> None:
        source = to_array(one, array.kind.detail) if is_sequence(one) else one
        _with_selection(array, index, lambda x: split(source, lambda given: write(x, given)))

    split(value, for_value)
