"""Reads the blocks that translated code has left, and brings Python's objects up to date."""

import collections
import ctypes
import struct
import types
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from ..machine.heap import HEADER, HEAP_BYTES, ORIGIN_SHIFT, Buffer, is_table, row_kinds
from ..machine.kinds import Const, Either, Kind, Number, Record, Site, number_in
from . import objects
from .image import Image


def restore(image: Image, space: Any, root: int, kept: int, left_out: Collection[int]) -> None:
    """Update the objects of an image from the heap in `space`. Each keeps its identity.

    With the ids of objects to leave out, it updates only what can be reached without those.
    """
    _Reader(image, space, left_out).read(root, None if left_out else kept)


class _Reader:
    """Reads one heap. It makes each object once, so that what was shared stays shared."""

    def __init__(self, image: Image, space: Any, left_out: Collection[int]) -> None:
        self._left_out = left_out
        self._image, self._space, self._start = image, space, objects.address_of(space)
        self._families = list(image.world.tags)
        self._things: dict[int, Any] = {}
        self._views: dict[Hashable, Any] = dict(image.views)
        self._unfilled: list[tuple[Site, int]] = []  # a long chain would overflow Python's stack

    def read(self, root: int, kept: int | None) -> None:
        """Update all that can be reached from the root's block, and from the list of kept ones."""
        self._thing_at(self._image.world.root, root)
        addresses = self._words(kept, len(self._image.kept)) if kept else ()
        for (site, _), address in zip(self._image.kept, addresses, strict=False):
            self._owner(address) if site.cls is Buffer else self._thing_at(site, address)
        while self._unfilled:
            self._fill(*self._unfilled.pop())

    def _words(self, address: int, count: int) -> Sequence[int]:
        return struct.unpack_from(f"{count}q", self._space, address - self._start) if count else ()

    def _header(self, address: int) -> tuple[Any, int]:
        """The object that a block stands for, if any, and its size."""
        layout, size = self._words(address - 8 * HEADER, HEADER)
        return self._image.origins[layout >> ORIGIN_SHIFT], size

    def _is_outside(self, address: int) -> bool:
        return not 0 <= address - self._start < HEAP_BYTES

    def _value(self, kind: Any, words: Sequence[int], at: int) -> Any:
        if type(kind) is Either:
            family = self._families[words[at] - 1]
            return self._value(kind.options[family], words, at + kind.starts[family])
        if type(kind) is Const:
            return kind.value
        if type(kind) is Number:
            return number_in(kind.cls, words[at])
        if type(kind) is Site:
            return self._thing_at(kind, words[at])
        if kind.cls is np.ndarray:
            return self._array(kind, words[at], self._values(kind.fields[1:], words, at + 1))
        return self._record(kind, self._values(kind.fields, words, at))

    def _values(self, kinds: Sequence[Kind], words: Sequence[int], at: int = 0) -> list[Any]:
        found = []
        for kind in kinds:
            found.append(self._value(kind, words, at))
            at += kind.width
        return found

    def _record(self, kind: Record, fields: list[Any]) -> Any:
        if kind.cls is objects.Opaque:
            return self._image.tables.handles[fields[0]]
        if kind.cls is objects.Deferred:
            return fields[0](*fields[1:])
        if kind.cls is types.MethodType:
            function, owner = fields
            return function.__get__(owner)
        return tuple.__new__(kind.cls, fields) if issubclass(kind.cls, tuple) else kind.cls(*fields)

    def _array(self, kind: Record, address: int, geometry: list[int]) -> Any:
        owner, ndim = self._owner(address), len(geometry) // 2
        offset, shape = geometry[0], geometry[1 : 1 + ndim]
        strides = objects.plain_strides(shape, geometry[1 + ndim :])
        if (key := (id(owner), kind.detail, offset, *shape, *strides)) not in self._views:
            memory = owner.reshape(-1, order="A")
            offset *= 0 not in shape
            self._views[key] = np.ndarray(shape, kind.detail, memory, offset, strides)
        return self._views[key]

    def _owner(self, address: int) -> Any:
        if self._is_outside(address):
            outside = self._image.outside
            return outside[address] if address in outside else self._image.tables.originals[address]
        if address not in self._things:
            owner, size = self._header(address)
            self._things[address] = owner = np.empty(size, np.int64) if owner is None else owner
            ctypes.memmove(objects.address_of(owner), address, owner.nbytes)
        return self._things[address]

    def _thing_at(self, site: Site, address: int) -> Any:
        """The object of a block, updated or made anew."""
        if self._is_outside(address):
            return self._image.tables.originals[address]
        if address in self._things:
            return self._things[address]
        self._image.world.tick()
        thing = self._header(address)[0]
        if site.cls in objects.CONTAINERS:
            return self._container(site, address, thing)
        self._things[address] = site.cls.__new__(site.cls) if thing is None else thing
        if objects.is_frozen_dataclass(site.cls):  # it may be hashed at once
            self._fill(site, address)
        elif id(thing) not in self._left_out:
            self._unfilled.append((site, address))
        return self._things[address]

    def _fill(self, site: Site, address: int) -> None:
        thing, cells = self._things[address], site.contents.cells
        if objects.BITS in cells:
            self._image.world.take_back(thing)
        words, at = self._words(address, self._header(address)[1]), 0
        for name, cell in cells.items():
            if cell.is_assigned:
                objects.write_attribute(thing, name, self._value(cell.kind, words, at))
            elif not self._image.tables.is_fixed(cell.kind):
                self._value(cell.kind, words, at)
            at += cell.kind.width

    def _container(self, site: Site, address: int, thing: Any) -> Any:
        cls, kinds = site.cls, row_kinds(site)
        length, _, rows, extra = self._words(address, 4)
        width = sum(kind.width for kind in kinds)
        words = self._words(rows, length * width)
        is_new = thing is None
        if is_new and cls is collections.deque:
            thing = cls(maxlen=None if extra < 0 else extra)
        elif is_new and cls is collections.defaultdict:
            thing = cls(self._value(site.contents.cells["factory"].kind, (), 0))
        elif is_new:
            thing = cls()
        self._things[address] = thing
        found = [self._values(kinds[:2], words, row * width) for row in range(length)]
        items = dict(found) if is_table(cls) else [row[0] for row in found]
        if cls in (tuple, frozenset):
            self._things[address] = thing = cls(items) if is_new else thing
        elif is_new or site.contents.is_changed:
            thing.clear()
            (thing.update if is_table(cls) else thing.extend)(items)
        return thing
