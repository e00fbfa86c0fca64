"""Kinds: what is known of a value before it runs, and the words that hold the rest.

Kinds only ever widen. A translation is repeated until none does.
"""

import collections
import math
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

PYTHON_NUMBERS = frozenset({bool, int, float})
FLOATS = frozenset({float, np.float32, np.float64})
BOOLS = frozenset({bool, np.bool_})
NUMBERS = PYTHON_NUMBERS | FLOATS | BOOLS | {np.dtype(k + n).type for k in "iu" for n in "1248"}
# An entry of an array of text fits a word too, if it has at most 8 bytes.
SHORT_TEXTS = frozenset({np.str_, np.bytes_})
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")


class Missing:
    """The class of what a variable or an attribute holds while it has no value."""


class Transient:
    """The base of the classes of values that exist only while translating, such as generators."""


def word_of(value: Any) -> int:
    """The word that holds a number. A float of either size is kept as a double."""
    if isinstance(value, str | bytes):
        data = value.encode("utf-32-le") if isinstance(value, str) else value
        return int.from_bytes(data, "little")
    return _WORD.unpack(_DOUBLE.pack(value))[0] if type(value) in FLOATS else int(value)


def number_in(cls: type, word: int) -> Any:
    """The number of this class that a word holds."""
    if cls in SHORT_TEXTS:
        data = _WORD.pack(word)
        return cls(data.decode("utf-32-le").rstrip("\0") if cls is np.str_ else data.rstrip(b"\0"))
    return cls(_DOUBLE.unpack(_WORD.pack(word))[0] if cls in FLOATS else word)


class Kind:
    """A set of values. Kinds of one `family` can share their words."""

    cls: Any  # the Python class of its values
    family: Hashable
    width = 0  # in words
    is_transient = False  # whether any part of its values may be `Transient`


class Const(Kind):
    """One value, which takes no words."""

    def __init__(self, value: Any) -> None:
        self.value, self.cls = value, type(value)
        self.family = self.cls if self.cls in NUMBERS else (self.cls, value)


class Number(Kind):
    """Any number of one class."""

    width = 1

    def __init__(self, cls: type) -> None:
        self.cls = self.family = cls


class Record(Kind):
    """An immutable thing with a fixed number of fields, such as a tuple or a view of an array."""

    def __init__(self, cls: type, detail: Any, fields: Sequence[Kind]) -> None:
        self.cls, self.detail, self.fields = cls, detail, fields
        self.family = cls, detail, len(fields)
        self.is_transient = issubclass(cls, Transient)
        for field in fields:
            self.width += field.width
            self.is_transient |= field.is_transient


class Either(Kind):
    """A value of one of several families. A tag says which, and each has words of its own."""

    cls = family = None

    def __init__(self, options: dict[Hashable, Kind]) -> None:
        self.options, self.starts, self.width = options, {}, int(bool(options))
        for family, option in options.items():
            self.starts[family] = self.width
            self.width += option.width
            self.is_transient |= option.is_transient


NEVER, MISSING = Either({}), Const(Missing())
NUMBER = {cls: Number(cls) for cls in NUMBERS | SHORT_TEXTS}
INT = NUMBER[int]


class Cell:
    """The kind of all that one attribute, or the items of one container, may hold."""

    def __init__(self, kind: Kind = NEVER) -> None:
        self.kind, self.is_assigned = kind, False
        self.instances_seen, self._is_read = 0, False

    def read(self) -> Kind:
        """The kind, for code that must be written again if it widens."""
        self._is_read = True
        return self.kind

    def widen(self, kind: Kind) -> Kind:
        """Make room for another kind. Returns the cell's own."""
        if (joined := join(self.kind, kind)) is not self.kind:
            self.kind = joined
            changes.count += self._is_read
        return self.kind


class Contents:
    """What is known of the objects of a `Site`."""

    def __init__(self) -> None:
        self.cells: dict[Hashable, Cell] = collections.defaultdict(Cell)
        self.instances: list[Any] = []  # live ones, whose attributes are read on demand
        self.is_compared = False  # by identity, so that no equal object can stand in
        self._is_changed = self._is_relied_on = False
        self._made_at = 0  # by the clock of `changes`

    @property
    def is_made(self) -> bool:
        """Whether translated code makes such objects."""
        return self._made_at > 0

    @is_made.setter
    def is_made(self, is_made: bool) -> None:
        if is_made:
            changes.count += self._is_relied_on and not self.is_made
            self._made_at = changes.clock = changes.clock + 1

    @property
    def is_changed(self) -> bool:
        """Whether translated code changes such objects."""
        return self._is_changed

    @is_changed.setter
    def is_changed(self, is_changed: bool) -> None:
        if is_changed:
            changes.count += self._is_relied_on and not self._is_changed
            changes.oldest_written = min(changes.oldest_written, self._made_at)
            self._is_changed = True

    def is_untouched(self) -> bool:
        """Whether no object is made or changed, for code that must be written again if one is."""
        self._is_relied_on = True
        return not (self.is_made or self.is_changed)


class Site(Kind):
    """A pointer to a mutable object. Sites whose objects can meet are merged into one."""

    width = 1

    def __init__(self, cls: type) -> None:
        self.cls, self.family = cls, (Site, cls)
        self._merged_into: Site | None = None
        self._contents = Contents()

    @property
    def contents(self) -> Contents:
        """What is known of its objects, which all sites that were merged share."""
        return self._leader()._contents

    def merge(self, other: "Site") -> None:
        """Give two sites one layout."""
        ours, theirs = self._leader(), other._leader()
        if ours is not theirs:
            theirs._merged_into = ours
            changes.count += 1
            changes.later.append(lambda: self._take_in(theirs._contents))

    def _leader(self) -> "Site":
        if self._merged_into is None:
            return self
        self._merged_into = self._merged_into._leader()
        return self._merged_into

    def _take_in(self, theirs: Contents) -> None:
        ours = self.contents
        ours.is_made |= theirs.is_made
        ours.is_changed |= theirs.is_changed
        ours.is_compared |= theirs.is_compared
        ours.instances += theirs.instances
        for key, cell in theirs.cells.items():
            ours.cells[key].widen(cell.kind)
            ours.cells[key].is_assigned |= cell.is_assigned


class _Changes:
    """Counts the widenings, and holds the work that would otherwise nest without end."""

    def __init__(self) -> None:
        self.count, self.later = 0, collections.deque[Callable[[], None]]()
        # Code has a side effect if it writes to a site that was last made before the code began.
        self.clock, self.oldest_written = 0, math.inf

    def settle(self) -> None:
        """Do the work that has been put off."""
        while self.later:
            self.later.popleft()()


changes = _Changes()


def join(ours: Kind, theirs: Kind) -> Kind:
    """The narrowest kind that holds both. It is `ours` itself if that is wide enough."""
    if ours is theirs:
        return ours
    if ours is NEVER:
        return theirs
    if type(theirs) is Either:
        for option in theirs.options.values():
            ours = join(ours, option)
        return ours
    if type(ours) is Either:
        known = ours.options.get(theirs.family)
        joined = theirs if known is None else _join_alike(known, theirs)
        return ours if joined is known else Either({**ours.options, theirs.family: joined})
    if ours.family == theirs.family:
        return _join_alike(ours, theirs)
    return Either({ours.family: ours, theirs.family: theirs})


def _join_alike(ours: Any, theirs: Any) -> Kind:
    if type(ours) is Record:
        fields = list(map(join, ours.fields, theirs.fields))
        return ours if fields == list(ours.fields) else Record(ours.cls, ours.detail, fields)
    if type(ours) is Site:
        ours.merge(theirs)
    elif type(ours) is Const and ours.cls in NUMBERS:
        is_same = type(theirs) is Const and word_of(ours.value) == word_of(theirs.value)
        return ours if is_same else NUMBER[ours.cls]
    return ours  # type: ignore[no-any-return]


def options_of(kind: Kind) -> Sequence[Kind]:
    """The kinds of one family each that make up a kind."""
    return list(kind.options.values()) if type(kind) is Either else [kind]


def option_in(kind: Kind, family: Any) -> Kind | None:
    """The part of a kind that is of this family, if there is any."""
    if type(kind) is Either:
        return kind.options.get(family)
    return kind if kind.family == family else None


def is_present(kind: Kind) -> bool:
    """Whether a kind of one family is that of a real value, and is not `MISSING`."""
    return kind.cls is not Missing


def loosened(kind: Kind) -> Kind:
    """A kind with any number in place of a known one. What is assigned seldom stays the same."""
    if type(kind) is Record and issubclass(kind.cls, tuple):
        return Record(kind.cls, kind.detail, list(map(loosened, kind.fields)))
    return NUMBER[kind.cls] if kind.cls in NUMBERS else kind


def leaves_in(kind: Kind, start: int = 0) -> Iterator[tuple[int, Kind]]:
    """Each kind within a kind, itself included, with the place of its first word."""
    yield start, kind
    if type(kind) is Either:
        for family, option in kind.options.items():
            yield from leaves_in(option, start + kind.starts[family])
    elif type(kind) is Record:
        for field in kind.fields:
            yield from leaves_in(field, start)
            start += field.width
