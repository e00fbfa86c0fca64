"""Finds the kinds of live Python objects. An attribute is looked at only once code reads it."""

import collections
import functools
import itertools
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..machine.code import Facts, code
from ..machine.heap import Buffer, hint_for, is_table
from ..machine.kinds import (
    INT,
    MISSING,
    NEVER,
    NUMBER,
    NUMBERS,
    SHORT_TEXTS,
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
)
from . import objects
from .objects import Address, Opaque

HELD_TEXT = Record(Opaque, str, [INT])
_MOST_CONSTANTS = 128  # further texts in one place can only be passed on
_ALWAYS_OWN = {"gymnasium", "pettingzoo", "random", "types", "builtins", "abc", "typing"}
_LIBRARY_FOLDERS = "site-packages", "dist-packages", sysconfig.get_path("stdlib")


class Memory(NamedTuple):
    """The array that owns some views' memory."""

    owner: Any


class Parts(NamedTuple):
    """A live value as a `Record`."""

    cls: type
    detail: Any
    fields: Sequence[Any]

    @property
    def family(self) -> Hashable:
        """The family of its kind."""
        return self.cls, self.detail, len(self.fields)


class Handle(NamedTuple):
    """A thing that translated code knows only by a number."""

    thing: Any


def package_of(thing: Any) -> str:
    """The top-level package of a class or a function."""
    return str(getattr(thing, "__module__", None) or "").partition(".")[0]


@functools.cache
def is_library(file: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    if any(folder in file for folder in _LIBRARY_FOLDERS) or file.startswith("<frozen"):
        return True
    packages = itertools.takewhile(lambda x: (x / "__init__.py").exists(), Path(file).parents)
    return any(any(top.parent.glob("*.dist-info")) for top in list(packages)[-1:])


class World(Facts):
    """The facts of a translation, with the live objects that they come from.

    packages:  the installed ones whose code counts as the environment's own
    shared:    arrays that translated code reads and writes where they are
    stand_ins: by an object's id, another to take for it where it is an attribute
    unseen:    the ids of objects that are probably like others, and so are not looked at first
    """

    def __init__(
        self,
        packages: Collection[str],
        shared: Sequence[Any] = (),
        stand_ins: Mapping[int, Any] | None = None,
        unseen: Collection[int] = (),
        sources: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._packages = {*packages, *_ALWAYS_OWN, str(__package__).partition(".")[0]}
        self.stand_ins, self.unseen = stand_ins or {}, unseen
        self.shared = {id(owner): owner for owner in map(objects.owner_of, shared)}
        self.sources = dict(sources or {})  # the text of code that has no file, by its name
        self.namespaces, self.root = objects.Namespaces(), Site(objects.Namespaces)
        self.root.contents.instances.append(self.namespaces)
        self._sites: dict[int, tuple[Any, Site]] = {}
        self._twins: dict[int, np.random.MT19937] = {}  # by the id of a `random.Random`
        self.image: Any = None  # the one that the running code has started from
        self.seeds_generators = False
        self.tick: Callable[[], None] = lambda: None  # shows that a long move of state is no hang
        self.is_plain = functools.cache(self._is_plain)

    def has_package(self, module: str) -> bool:
        """Whether a module, by its name, is in one of the environment's own packages."""
        return module.partition(".")[0] in self._packages - _ALWAYS_OWN

    def is_own(self, thing: Any) -> bool:
        """Whether a class or a function may be translated. A library's is known by its idioms."""
        if package_of(thing) in self._packages:
            return True
        if isinstance(thing, type):
            module = sys.modules.get(thing.__module__)
            file = getattr(module, "__file__", None) or ""
            return package_of(thing) not in sys.stdlib_module_names and not is_library(file)
        return not is_library(thing.__code__.co_filename)

    def _is_plain(self, cls: type) -> bool:
        """Whether a class's objects are nothing but their attributes, or are generators."""
        is_known = cls is functools.partial or self.is_own(cls)
        return cls in objects.GENERATORS or (is_known and objects.has_plain_layout(cls))

    def anatomy(self, value: Any, kind: Kind) -> Kind | Parts | type:
        """How a value is held where `kind` is: as a simple kind, as a record, or at a site."""
        cls: Any = type(value)
        if cls in NUMBERS:
            return Const(value)
        if cls is Address or cls is Handle:
            return INT
        if cls is Memory:
            return Buffer
        if isinstance(value, str | bytes) and cls in (str, bytes, *SHORT_TEXTS):
            return self._text(value, kind)
        if cls is tuple:
            parts = Parts(tuple, None, value)
            is_listed = option_in(kind, (Site, tuple)) and not option_in(kind, parts.family)
            return tuple if is_listed or len(value) > objects.LONGEST_RECORD else parts
        if isinstance(value, tuple) and objects.is_named_tuple(cls):
            return Parts(cls, None, value)
        if cls in objects.CONTAINERS:
            return type(value)
        if cls is slice or cls is range:
            return Parts(cls, None, (value.start, value.stop, value.step))
        return self._anatomy_of_object(value)

    def _anatomy_of_object(self, value: Any) -> Kind | Parts | type:
        cls: type = type(value)
        if cls is np.ndarray:
            owner = objects.owner_of(value)
            if objects.is_supported(value.dtype) and owner.flags.forc:
                return _array_parts(value, owner)
        elif cls is types.FunctionType and objects.is_closure(value):
            return objects.closure_class(objects.representative(value))
        elif cls is types.FunctionType and not (value.__defaults__ or value.__closure__):
            return Const(objects.representative(value))
        elif parts := objects.bound_parts(value):
            return Parts(types.MethodType, None, parts)
        elif objects.is_constant(value):
            return Const(value)
        elif self.is_plain(cls):
            return cls
        return Parts(Opaque, cls, [Handle(value)])

    @staticmethod
    def _text(value: Any, kind: Kind) -> Kind | Parts:
        if type(value) in SHORT_TEXTS and option_in(kind, type(value)):
            return NUMBER[type(value)]
        text = Const(str(value) if isinstance(value, str) else bytes(value))
        is_full = type(kind) is Either and len(kind.options) > _MOST_CONSTANTS
        if not option_in(kind, text.family) and (is_full or option_in(kind, HELD_TEXT.family)):
            return Parts(Opaque, str, [Handle(value)])
        return text

    def observed(self, kind: Kind, value: Any) -> Kind:
        """A kind that holds a live value too."""
        if type(kind) is Number and kind.cls is type(value):
            return kind
        found = self.anatomy(value, kind)
        if isinstance(found, Kind):
            return join(kind, found)
        if isinstance(found, Parts):
            known: Any = option_in(kind, found.family)
            fields = known.fields if known else [NEVER] * len(found.fields)
            wider = list(map(self.observed, fields, found.fields))
            return kind if known and wider == fields else join(kind, Record(*found[:2], wider))
        thing = value.owner if found is Buffer else value
        if id(thing) in self._sites:
            return join(kind, self._sites[id(thing)][1])
        site: Any = option_in(kind, (Site, found)) or Site(found)
        if id(thing) not in self.unseen or not site.contents.instances:
            self._sites[id(thing)] = thing, site
            site.contents.is_compared |= id(thing) in self.shared  # so no equal one can stand in
            if found in objects.CONTAINERS:
                changes.later.append(lambda: self.observe_items(site, thing))
            elif found is not Buffer:
                site.contents.instances.append(thing)
                changes.count += any(x.instances_seen for x in site.contents.cells.values())
        return join(kind, site)

    def observe(self, cell: Cell, value: Any) -> None:
        """Widen a cell for a live value."""
        cell.widen(self.observed(cell.kind, value))

    def observe_items(self, site: Site, container: Any) -> None:
        """Widen a site's cells for what a live container holds."""
        for name, value in cells_of(container):
            self.observe(site.contents.cells[name], value)

    def field(self, site: Site, name: Hashable) -> Cell:
        """The cell of an attribute, made wide enough for all live objects of a site."""
        if name == objects.BITS:  # a draw is a side effect
            changes.oldest_written = 0
        while True:
            contents = site.contents  # which observing may merge with others
            if name not in contents.cells and contents.is_made:
                contents.cells[name].widen(MISSING)
                changes.count += 1  # its blocks were made without it
            cell = contents.cells[name]
            if cell.instances_seen == len(contents.instances):
                return cell
            cell.instances_seen += 1
            self.observe(cell, self.attribute(contents.instances[cell.instances_seen - 1], name))
            changes.settle()

    def attribute(self, thing: Any, name: Hashable) -> Any:
        """A live object's own attribute."""
        if name == objects.BITS:
            return Address(self.bits_of(thing).ctypes.bit_generator.value)
        value = objects.read_attribute(thing, name)
        return self.stand_ins.get(id(value), value)

    def bits_of(self, generator: Any) -> Any:
        """The NumPy bit generator that translated code draws from, in place of a generator's."""
        if type(generator) is np.random.Generator:
            return generator.bit_generator
        if type(generator) is np.random.RandomState:
            return generator._bit_generator
        if id(generator) not in self._twins:  # Python's has the same algorithm
            self._twins[id(generator)] = np.random.MT19937(0)
        return self._twins[id(generator)]

    def lend(self, generator: Any) -> None:
        """Let translated code go on from a generator's state."""
        if type(generator) is random.Random:
            *key, position = generator.getstate()[1]
            state = {"key": np.array(key, np.uint32), "pos": position}
            self.bits_of(generator).state = {"bit_generator": "MT19937", "state": state}

    def take_back(self, generator: Any) -> None:
        """Let Python go on from where translated code has left a generator."""
        if type(generator) is random.Random:
            version, _, spare = generator.getstate()
            state = self.bits_of(generator).state["state"]
            generator.setstate((version, (*state["key"].tolist(), state["pos"]), spare))


def world() -> World:
    """The facts of the translation that is being written."""
    assert isinstance(code.facts, World)
    return code.facts


def _array_parts(array: Any, owner: Any) -> Parts:
    offset = 0 if array is owner else objects.address_of(array) - objects.address_of(owner)
    strides = objects.plain_strides(array.shape, array.strides)
    return Parts(np.ndarray, array.dtype, [Memory(owner), offset, *array.shape, *strides])


def cells_of(container: Any) -> list[tuple[Hashable, Any]]:
    """All that a live container holds, each with the name of the cell that must have room."""
    found: list[tuple[Hashable, Any]] = [("length", len(container))]
    if type(container) is collections.defaultdict:
        found.append(("factory", container.default_factory))
    if not is_table(type(container)):
        return found + [("item", item) for item in container]
    for key, value in rows_of(container):
        found += ("key", key), ("item", value), (hint_for_live(key), value)
    return found


def hint_for_live(key: Any) -> Hashable:
    """The cell of a dict that has the kind of the value under a live key."""
    return hint_for(Const(key) if isinstance(key, str) else INT)


def rows_of(table: Any) -> list[tuple[Any, Any]]:
    """The keys and values of a dict. A set's values are None."""
    return list(table.items()) if isinstance(table, dict) else [(key, None) for key in table]
