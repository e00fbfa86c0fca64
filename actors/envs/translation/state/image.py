"""Writes Python's objects as the blocks that translated code works on."""

import collections
import hashlib
import mmap
import pickle
import struct
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError
from ..machine.heap import (
    CONTAINER,
    HEAP_BYTES,
    ORIGIN_SHIFT,
    Buffer,
    is_table,
    layout_number,
    layout_of,
    row_kinds,
)
from ..machine.kinds import (
    NUMBERS,
    Cell,
    Const,
    Either,
    Kind,
    Number,
    Record,
    Site,
    changes,
    join,
    leaves_in,
    option_in,
    word_of,
)
from . import objects
from .world import Handle, Parts, World, hint_for_live, rows_of


class MisfitError(Exception):
    """A value is not of the kind that the code was written for."""


def new_space() -> Any:
    """Room for a heap. It takes memory only as it is used."""
    return np.frombuffer(mmap.mmap(-1, HEAP_BYTES, flags=mmap.MAP_PRIVATE), np.uint8)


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

    def __init__(self) -> None:
        self.space = new_space()
        self.region, self._stored = Region(objects.address_of(self.space)), 0
        self.addresses: dict[int, int] = {}  # by id
        self.originals: dict[int, Any] = {}  # by address
        self.handles: list[Any] = []
        self.words_by_id: dict[Hashable, tuple[Any, list[int]]] = {}
        self.words_by_content: dict[Hashable, list[int]] = {}
        self._is_fixed: dict[int, bool] = {}

    def is_fixed(self, kind: Kind) -> bool:
        """Whether nothing that can be reached from a kind is ever made or changed."""
        if id(kind) not in self._is_fixed:
            self._is_fixed[id(kind)] = not any(
                site.contents.is_changed
                or (site.contents.is_made and site.cls is not Buffer)
                or site.cls in objects.GENERATORS
                for site in sites_from(kind)
            )
        return self._is_fixed[id(kind)]

    def store(self) -> None:
        """Put what has been written since the last call in its place."""
        size = len(self.region.data)
        self.space[self._stored : size] = np.frombuffer(self.region.data[self._stored :], np.uint8)
        self._stored = size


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


class Image:
    """The state of all live objects that a translation reaches, as blocks for this `address`.

    If they do not all fit the kinds that the code was written for, those are widened, and the
    image is of no use. Without `may_widen`, that raises `MisfitError` instead.
    """

    def __init__(self, world: World, tables: Tables, address: int, may_widen: bool = True) -> None:
        self._may_widen = may_widen
        self.world, self.tables, self.region, self.fits = world, tables, Region(address), True
        self.origins: list[Any] = [None]  # the objects that blocks stand for
        self.outside: dict[int, Any] = {}  # by address, the arrays that are used where they lie
        self.views: dict[Hashable, Any] = {}  # the arrays, by their owner's id and their geometry
        self.generators: list[Any] = []
        self.trace: list[Any] = []  # all that may change, in order, to compare two states by
        self._addresses: dict[int, int] = {}
        self._sites: dict[int, Any] = {}
        self._is_fixed = False
        self.root = self._pointer(world.root, world.namespaces)
        tables.store()

    def _prepare_to_widen(self) -> None:
        if not self._may_widen:
            raise MisfitError
        self.fits = False

    def _words_in(self, cell: Cell, value: Any) -> list[int]:
        try:
            return self._words(cell.kind, value)
        except MisfitError:
            kind = cell.kind
            self._prepare_to_widen()
            self.world.unseen = ()
            self.world.observe(cell, value)
            changes.settle()
            return [0] * kind.width

    def _words(self, kind: Kind, value: Any) -> list[int]:
        if type(kind) is Number and kind.cls is type(value):
            return [self._word(value)]
        found = self.world.anatomy(value, kind)
        family = found.family if isinstance(found, Kind) else _family_of(found)
        if (option := option_in(kind, family)) is None:
            raise MisfitError
        words = self._words_of_option(option, value, found)
        if type(kind) is not Either:
            return words
        whole, start = [0] * kind.width, kind.starts[family]
        whole[0], whole[start : start + len(words)] = self.world.tag_of(family), words
        return whole

    def _words_of_option(self, option: Any, value: Any, found: Any) -> list[int]:
        if type(option) is Site:
            return [self._pointer(option, value)]
        if type(option) is Record:
            if found.cls is np.ndarray:
                return self._array(option, value, found.fields)
            pairs = zip(option.fields, found.fields, strict=True)
            return [word for kind, field in pairs for word in self._words(kind, field)]
        if type(value) is Handle:
            self.tables.handles.append(value.thing)
            self._note(value.thing if isinstance(value.thing, str) else None)
            return [len(self.tables.handles) - 1]
        if type(option) is Number:
            return [self._word(value)]
        if option.cls in NUMBERS and word_of(value) != word_of(option.value):
            raise MisfitError
        self._note(None if option.cls in NUMBERS else option.value)
        return []

    def _word(self, value: Any) -> int:
        if not -(2**63) <= (word := word_of(value)) < 2**63:
            raise UntranslatableError("it holds an integer of more than 64 bits")
        if isinstance(value, str):
            self._note(str(value))
        elif type(value) is not objects.Address:  # the bits of a NaN depend on the processor
            self._note((type(value), word if value == value else "nan"))
        return word

    def _note(self, entry: Any) -> None:
        if not self._is_fixed:
            self.trace.append(entry)

    def _array(self, kind: Record, array: Any, fields: Sequence[Any]) -> list[int]:
        memory, *geometry = fields
        site: Any = kind.fields[0]
        if site.contents.is_changed and not array.flags.writeable:
            raise UntranslatableError("it may write to an array that is read-only")
        self.views[id(memory.owner), array.dtype, *geometry] = array
        if not self._is_fixed and id(memory.owner) not in self.world.shared:
            plain = np.where(array == array, array, 0) if array.dtype.kind == "f" else array
            self._note((array.dtype, array.shape, plain.tobytes()))
        words = [self._buffer(site, memory.owner)]
        matters = [True] * (1 + array.ndim) + [side > 1 for side in array.shape]  # a stride may not
        for field, number, does_matter in zip(kind.fields[1:], geometry, matters, strict=True):
            if type(field) is not Const:
                words.append(number)
            elif field.value != number and does_matter:
                raise MisfitError
        return words

    def _check_site(self, site: Site, thing: Any) -> None:
        """Two sites must be one if an object is at both, or a change to it would go unnoticed."""
        known = self._sites.setdefault(id(thing), (site, thing))[0]
        if known.contents is not site.contents:
            self._prepare_to_widen()
            site.merge(known)
            changes.settle()

    def _buffer(self, site: Site, owner: Any) -> int:
        self._check_site(site, owner)
        if not site.contents.is_changed or id(owner) in self.world.shared:
            address = objects.address_of(owner)
            (self.tables.originals if self._is_fixed else self.outside)[address] = owner
            return address
        if id(owner) not in self._addresses:
            self.origins.append(owner)
            block = self.region.add(-(-owner.nbytes // 8), origin=len(self.origins) - 1)
            start, self._addresses[id(owner)] = block - self.region.address, block
            self.region.data[start : start + owner.nbytes] = owner.tobytes("A")
        return self._addresses[id(owner)]

    def _pointer(self, site: Site, thing: Any) -> int:
        if site.cls is not tuple:
            self._check_site(site, thing)
        is_fixed = self.tables.is_fixed(site) and thing is not self.world.namespaces
        known = self.tables.addresses if is_fixed else self._addresses
        if id(thing) in known and (is_fixed or site.cls is not tuple):
            return known[id(thing)]
        region = self.tables.region if is_fixed else self.region
        cells = dict(site.contents.cells)
        is_container = site.cls in objects.CONTAINERS
        layout = CONTAINER if is_container else layout_of([x.kind for x in cells.values()])
        self.origins.append(thing)
        number = layout_number(layout, self.world.layouts)
        known[id(thing)] = block = region.add(layout[0], number, len(self.origins) - 1)
        if is_fixed:
            self.tables.originals[block] = thing
        was_fixed, self._is_fixed = self._is_fixed, self._is_fixed or is_fixed
        if is_container:
            words = self._container(site, thing, region)
        else:
            words = [word for name in cells for word in self._attribute(cells[name], thing, name)]
        self._is_fixed = was_fixed
        if self.fits:
            region.fill(block, words)
        if objects.BITS in cells:
            self.world.lend(thing)
            self.generators.append(bits := self.world.bits_of(thing))
            self._note(pickle.dumps(bits.state))
        return block

    def _attribute(self, cell: Cell, thing: Any, name: Hashable) -> list[int]:
        value, tables = self.world.attribute(thing, name), self.tables
        is_table = type(value) in objects.CONTAINERS or type(value) is np.ndarray
        if not is_table or cell.is_assigned or not tables.is_fixed(cell.kind):
            return self._words_in(cell, value)
        if (key := (id(cell), id(value))) not in tables.words_by_id:
            content = (id(cell), _digest(value)) if _may_be_shared(cell.kind) else key
            if content not in tables.words_by_content:
                was_fixed, self._is_fixed = self._is_fixed, True
                tables.words_by_content[content] = self._words_in(cell, value)
                self._is_fixed = was_fixed
            tables.words_by_id[key] = value, tables.words_by_content[content]
        return tables.words_by_id[key][1]

    def _container(self, site: Site, thing: Any, region: Region) -> list[int]:
        cells, layout = site.contents.cells, layout_of(row_kinds(site))
        self._words_in(cells["length"], len(thing))
        if site.cls is collections.defaultdict:
            self._words_in(cells["factory"], thing.default_factory)
        words: list[int] = []
        if is_table(site.cls):
            rows = rows_of(thing)
            if site.cls in objects.SETS and (site.contents.is_changed or site.contents.is_made):
                rows.sort(key=repr)  # its order depends on its history, and nothing looks at it
            for key, item in rows:
                words += *self._words_in(cells["key"], key), *self._words_in(cells["item"], item)
                words += 0, 0
                if self.fits:
                    self._check_hint(cells[hint_for_live(key)], item)
        else:
            for item in thing:
                words += self._words_in(cells["item"], item)
        block = region.add(len(thing) * layout[0], layout_number(layout, self.world.layouts))
        if self.fits:
            region.fill(block, words)
        maxlen = thing.maxlen if site.cls is collections.deque else 0
        return [len(thing), len(thing), block, -1 if maxlen is None else maxlen]

    def _check_hint(self, cell: Cell, item: Any) -> None:
        """Check the narrower kind of a dict's value. The value itself has been written."""
        hint, found = cell.kind, self.world.anatomy(item, cell.kind)
        if isinstance(found, Kind):
            is_held = join(hint, found) is hint
        else:
            is_held = bool(option_in(hint, _family_of(found)))
        if not is_held:
            self._prepare_to_widen()
            self.world.observe(cell, item)
            changes.settle()


def _family_of(found: Parts | type) -> Hashable:
    return found.family if isinstance(found, Parts) else (Site, found)


def _may_be_shared(kind: Kind) -> bool:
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


def _digest(table: Any) -> Hashable:
    try:
        return hashlib.sha256(pickle.dumps(table, protocol=5)).digest()
    except Exception:  # this copy's holds something else, and so is like no other
        return id(table)
