"""The heap of a running translation, and a checkpoint to which it can go back."""

import ctypes
from collections.abc import Collection
from typing import Any

import numpy as np

from ..machine.heap import KEPT, LAYOUTS, ROOT, SPARE, START, TOP, layout_number
from ..machine.linking import Library
from .image import Image, MisfitError
from .objects import address_of
from .regions import Tables, new_space
from .restoring import restore
from .world import World

# Steps may leave this much garbage before it is collected, so that all stays in the cache.
_NURSERY_BYTES = 2**18
_BASE_BYTES = np.random.BitGenerator.__basicsize__  # which a draw leaves as they are


class Memory:
    """Holds the state of live objects while translated code runs in their place."""

    def __init__(self, world: World) -> None:
        self._world, self._tables = world, Tables(world.root)
        self._spaces = {address_of(space): space for space in (new_space(), new_space())}
        self._table = (ctypes.c_int64 * (LAYOUTS + 1))()
        self.address = ctypes.addressof(self._table)

    def forget_tables(self) -> None:
        """Have all written anew, after Python's code or the translation may have changed it."""
        self._tables = Tables(self._world.root)

    def image(self) -> Image:
        """The present state of the Python objects."""
        return Image(self._world, self._tables, next(iter(self._spaces)))

    def trace(self, left_out: Collection[int] = ()) -> list[Any] | None:
        """All that may change in the Python objects, or None if the code has no room for it."""
        try:
            return Image(self._world, self._tables, 0, may_widen=False, left_out=left_out).trace
        except MisfitError:
            return None

    def load(self, image: Image, library: Library) -> None:
        """Let a library's code go on from an image that fits it."""
        self._image, table, (start, spare) = image, self._table, self._spaces
        self._collect, self._copy = library.function("collect"), library.function("copy")
        pointers = layout_number((1, 0), self._world.layouts)
        table[KEPT] = image.region.add(len(image.kept), pointers)
        image.region.fill(table[KEPT], [block for _, block in image.kept])
        size = len(image.region.data)
        self._spaces[start][:size] = np.frombuffer(image.region.data, np.uint8)
        table[ROOT], table[TOP], table[START], table[SPARE] = image.root, start + size, start, spare
        self._layouts = _layout_table(list(self._world.layouts))
        table[LAYOUTS], self._most = address_of(self._layouts), 2 * size + _NURSERY_BYTES
        self._world.image, self._generators = image, -1

    def _plan_copies(self) -> None:
        """List the places of the generators' states, which lie within their Python objects."""
        generators, self._generators = self._image.generators, len(self._image.generators)
        bits = {id(x) + _BASE_BYTES: type(x).__basicsize__ - _BASE_BYTES for x in generators}
        sizes = np.array(list(bits.values()), np.int64)
        self._saved_bits = np.empty(sizes.sum(), np.uint8)
        saved = address_of(self._saved_bits) + np.cumsum(sizes) - sizes
        self._saving, self._undoing = (
            np.append(len(bits), np.array([*ends, sizes], np.int64).T)
            for ends in ((saved, list(bits)), (list(bits), saved))
        )
        self._saving_address = address_of(self._saving)

    def tidy(self) -> None:
        """Collect the garbage, if there is enough. No step may be under way."""
        if self._table[TOP] - self._table[START] > self._most:
            self._collect(self.address, 0)
            self._most = 2 * (self._table[TOP] - self._table[START]) + _NURSERY_BYTES

    def save(self) -> None:
        """Make a checkpoint of the heap and of the generators."""
        self._collect(self.address, 0)
        start = self._table[START]
        self._saved_table: Any = self._table[:]
        self._saved_heap = ctypes.string_at(start, self._table[TOP] - start)
        if self._generators != len(self._image.generators):
            self._plan_copies()
        self._copy(self.address, self._saving_address)

    def go_back(self) -> None:
        """Return to the checkpoint."""
        self._table[:] = self._saved_table
        ctypes.memmove(self._table[START], self._saved_heap, len(self._saved_heap))
        self._copy(self.address, address_of(self._undoing))

    @property
    def saved_bytes(self) -> int:
        """The size of all that was live at the checkpoint."""
        return len(self._saved_heap)

    def restore(self, left_out: Collection[int] = ()) -> None:
        """Bring the Python objects to the heap's state, except for those with these ids."""
        table = self._table
        restore(self._image, self._spaces[table[START]], table[ROOT], table[KEPT], left_out)


def _layout_table(layouts: list[tuple[int, ...]]) -> Any:
    """The address of each layout, and then each: its width, its count of pointers, their places."""
    entries = [(width, len(places), *places) for width, *places in layouts]
    table = np.array([*[0] * len(entries), *(x for entry in entries for x in entry)], np.int64)
    sizes = np.array(list(map(len, entries)))
    table[: len(entries)] = address_of(table) + 8 * (len(entries) + np.cumsum(sizes) - sizes)
    return table
