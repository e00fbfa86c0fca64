"""Where blocks are written: in the heap, or among the tables that translated code only reads."""

import functools
import hashlib
import io
import mmap
import pickle
import struct
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError
from ..machine.heap import HEAP_BYTES, ORIGIN_SHIFT, Buffer
from ..machine.kinds import NUMBERS, Const, Contents, Kind, Record, Site, leaves_in
from . import objects

_MUTABLE = objects.CONTAINERS - {tuple, frozenset} | {np.ndarray}

# Linux would otherwise count all of it as taken, and might then refuse to fork the process.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000) if sys.platform == "linux" else 0
_SPACE_FLAGS = mmap.MAP_PRIVATE | _NO_RESERVE


def new_space() -> Any:
    """Room for a heap. It takes memory only as it is used."""
    return np.frombuffer(mmap.mmap(-1, HEAP_BYTES, flags=_SPACE_FLAGS), np.uint8)


class Region:
    """Blocks that are written one after another, for a space at a known address."""

    def __init__(self, address: int) -> None:
        self.address, self.data = address, bytearray()

    def add(self, words: int, layout: int = 0, origin: int = 0) -> int:
        """Make a block of zeros. Returns its address."""
        if len(self.data) + 8 * words > HEAP_BYTES // 2:
            raise UntranslatableError(f"its state takes more than {HEAP_BYTES >> 21} MB")
        self.data += struct.pack("qq", layout | origin << ORIGIN_SHIFT, words) + bytes(8 * words)
        return self.address + len(self.data) - 8 * words

    def fill(self, block: int, words: Sequence[int]) -> None:
        """Write a block's words."""
        struct.pack_into(f"{len(words)}q", self.data, block - self.address, *words)


class Tables:
    """What translated code only reads. It is written once, and equal tables are shared."""

    def __init__(self, root: Site) -> None:
        self._root, self.space = root, new_space()
        self.region, self._stored = Region(objects.address_of(self.space)), 0
        self.addresses: dict[int, int] = {}  # by id
        self.originals: dict[int, Any] = {}  # by address
        self.handles: list[Any] = []
        self.words_by_id: dict[Hashable, tuple[Any, list[int]]] = {}
        self.words_by_content: dict[Hashable, list[int]] = {}
        self._is_fixed: dict[Kind, bool] = {}
        self._is_data: dict[Kind, bool] = {}

    def is_fixed(self, kind: Kind) -> bool:
        """Whether nothing that can be reached from a kind is ever made or changed."""
        if kind not in self._is_fixed:
            self._is_fixed[kind] = not any(
                _is_written(site) or site.cls in objects.GENERATORS for site in sites_from(kind)
            )
        return self._is_fixed[kind]

    def may_share(self, kind: Kind) -> bool:
        """Whether one table of a kind can stand in for all that are equal to it."""
        if kind not in self._is_data:
            is_kept = any(site.contents in self._kept for site in sites_from(kind))
            self._is_data[kind] = _holds_only_data(kind) and not is_kept
        return self._is_data[kind]

    @functools.cached_property
    def _kept(self) -> set[Contents]:
        """The sites whose objects translated code may store, so that Python would get them back."""
        stored = [
            cell.kind
            for site in sites_from(self._root)
            for cell in site.contents.cells.values()
            if cell.is_assigned or (site.cls in objects.CONTAINERS and _is_written(site))
        ]
        return {site.contents for site in sites_from(Record(tuple, None, stored))}

    def store(self) -> None:
        """Put what has been written since the last call in its place."""
        size = len(self.region.data)
        self.space[self._stored : size] = np.frombuffer(self.region.data[self._stored :], np.uint8)
        self._stored = size


def _is_written(site: Site) -> bool:
    return site.contents.is_changed or (site.contents.is_made and site.cls is not Buffer)


def sites_from(kind: Kind) -> list[Site]:
    """The sites that can be reached from a kind."""
    found: dict[int, Site] = {}
    waiting = [kind]
    while waiting:
        for _, inner in leaves_in(waiting.pop()):
            if type(inner) is Site and id(inner.contents) not in found:
                found[id(inner.contents)] = inner
                waiting += (cell.kind for cell in inner.contents.cells.values())
    return list(found.values())


def _holds_only_data(kind: Kind) -> bool:
    """Whether only the contents of a kind's values count, and not which objects they are."""
    sites = sites_from(kind)
    kinds = [kind, *(cell.kind for site in sites for cell in site.contents.cells.values())]
    return all(
        (site.cls is Buffer or site.cls in objects.CONTAINERS) and not site.contents.is_compared
        for site in sites
    ) and all(_is_data(inner) for one in kinds for _, inner in leaves_in(one))


def _is_data(kind: Kind) -> bool:
    """Whether a kind's own values can be pickled without running the user's code."""
    if type(kind) is Const:
        return kind.cls in NUMBERS or kind.cls in (str, bytes, type(None))
    return type(kind) is not Record or kind.cls in (tuple, np.ndarray)


def fingerprint(table: Any) -> tuple[Hashable, list[int]]:
    """What equal tables have in common, and the ids of this one's mutable parts."""
    pickler = pickle.Pickler(pickled := io.BytesIO(), protocol=5)
    try:
        pickler.dump(table)
    except Exception:  # this copy's holds something else, and so is like no other
        return id(table), []
    parts = [part for _, part in pickler.memo.copy().values() if type(part) in _MUTABLE]
    ids = [id(objects.owner_of(part) if type(part) is np.ndarray else part) for part in parts]
    return hashlib.sha256(pickled.getbuffer()).digest(), ids
