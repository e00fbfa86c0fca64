"""Writes Python's objects as the blocks that translated code works on."""

import collections
import contextlib
import functools
import pickle
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError
from ..machine.heap import (
    CONTAINER,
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
    option_in,
    word_of,
)
from . import objects
from .regions import Region, Tables, fingerprint
from .world import Handle, Parts, World, hint_for_live, rows_of


class MisfitError(Exception):
    """A value is not of the kind that the code was written for."""


class Image:
    """The state of all live objects that a translation reaches, as blocks for this `address`.

    If they do not all fit the kinds that the code was written for, those are widened, and the
    image is of no use. Without `may_widen`, that raises `MisfitError` instead. `left_out` has the
    ids of objects to pass over, for an image of which only the `trace` is used.
    """

    def __init__(
        self,
        world: World,
        tables: Tables,
        address: int,
        may_widen: bool = True,
        left_out: Collection[int] = (),
    ) -> None:
        self._may_widen, self._left_out = may_widen, left_out
        self.world, self.tables, self.region, self.fits = world, tables, Region(address), True
        self.origins: list[Any] = [None]  # the objects that blocks stand for
        self.outside: dict[int, Any] = {}  # by address, the arrays that are used where they lie
        self.views: dict[Hashable, Any] = {}  # the arrays, by their owner's id and their geometry
        self.generators: list[Any] = []
        # Blocks whose objects Python may still reach after the translated code has dropped them.
        self.kept: list[tuple[Site, int]] = []
        self.trace: list[Any] = []  # all that may change, in order, to compare two states by
        self._addresses: dict[int, int] = {}
        self._sites: dict[int, Any] = {}
        self._skipped: list[tuple[Cell, Any, list[int]]] = []  # tables, and their parts' ids
        self._is_fixed = False
        self._unwritten: list[Callable[[], None]] = []  # a long chain would overflow the stack
        self.root = self._pointer(world.root, world.namespaces)
        while self._unwritten:
            self._unwritten.pop()()
        self._check_skipped()
        tables.store()

    def _check_skipped(self) -> None:
        """Notice a table that another stands in for, but of which a part can be changed."""
        changed = {key for key, (site, _) in self._sites.items() if site.contents.is_changed}
        for cell, table, parts in self._skipped:
            if not changed.isdisjoint(parts):
                self._words_in(cell, table)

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
            self.kept.append((site, block))
        return self._addresses[id(owner)]

    def _pointer(self, site: Site, thing: Any) -> int:
        self.world.tick()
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
        elif site.contents.is_changed or site.cls in objects.GENERATORS:
            self.kept.append((site, block))
        if is_container:
            with self._within_table(is_fixed):
                self._fill(region, block, self._container(site, thing, region))
        elif id(thing) not in self._left_out:
            self._unwritten.append(functools.partial(self._object, thing, cells, region, block))
        return block

    @contextlib.contextmanager
    def _within_table(self, is_fixed: bool) -> Iterator[None]:
        """Keep what cannot change out of the trace."""
        before, self._is_fixed = self._is_fixed, self._is_fixed or is_fixed
        yield
        self._is_fixed = before

    def _fill(self, region: Region, block: int, words: Sequence[int]) -> None:
        if self.fits:
            region.fill(block, words)

    def _object(self, thing: Any, cells: dict[Hashable, Cell], region: Region, block: int) -> None:
        with self._within_table(region is self.tables.region):
            words = [word for name in cells for word in self._attribute(cells[name], thing, name)]
        self._fill(region, block, words)
        if objects.BITS in cells:
            self.world.lend(thing)
            self.generators.append(bits := self.world.bits_of(thing))
            self._note(pickle.dumps(bits.state))

    def _attribute(self, cell: Cell, thing: Any, name: Hashable) -> list[int]:
        value, tables = self.world.attribute(thing, name), self.tables
        is_table = type(value) in objects.CONTAINERS or type(value) is np.ndarray
        if not is_table or cell.is_assigned or not tables.is_fixed(cell.kind):
            return self._words_in(cell, value)
        if (key := (id(cell), id(value))) not in tables.words_by_id:
            digest, parts = fingerprint(value) if tables.may_share(cell.kind) else (key, [])
            if (content := (id(cell), digest)) in tables.words_by_content:
                self._skipped.append((cell, value, parts))
            else:
                with self._within_table(is_fixed=True):
                    tables.words_by_content[content] = self._words_in(cell, value)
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
        self._fill(region, block, words)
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
