"""Values in the code being written: a kind, and the words that hold what the kind leaves open."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .code import Reg, UntranslatableError, Word, code
from .kinds import (
    MISSING,
    NEVER,
    NUMBER,
    Const,
    Either,
    Kind,
    Number,
    Record,
    number_in,
    options_of,
    word_of,
)


class Value(NamedTuple):
    """A Python value, as translated code holds it."""

    kind: Any
    words: Sequence[Word] = ()

    @property
    def cls(self) -> Any:
        """Its Python class, or None if it may have several."""
        return self.kind.cls

    @property
    def word(self) -> Word:
        """The one word of a number or a pointer."""
        return self.words[0] if self.words else _checked_word(self.kind.value)

    @property
    def fields(self) -> list["Value"]:
        """The fields of a record."""
        start, found = 0, []
        for kind in self.kind.fields:
            found.append(Value(kind, self.words[start : start + kind.width]))
            start += kind.width
        return found

    @property
    def is_constant(self) -> bool:
        """Whether it is known now, and is nothing that could change."""
        kind = self.kind
        if type(kind) is Record and (issubclass(kind.cls, tuple) or kind.cls in (slice, range)):
            return all(field.is_constant for field in self.fields)
        return type(kind) is Const

    @property
    def constant(self) -> Any:
        """The Python value. Refuses one that is known only when the code runs."""
        if type(self.kind) is Const:
            return self.kind.value
        if not self.is_constant:
            raise UntranslatableError(
                "an argument that must be fixed, such as an axis or a dtype, changes at run time",
                "Write it as a constant",
            )
        fields = [field.constant for field in self.fields]
        return tuple(fields) if self.cls is tuple else self.cls(*fields)


def _checked_word(number: Any) -> int:
    if not -(2**63) <= (word := word_of(number)) < 2**63:
        raise UntranslatableError(f"the number {number} needs more than 64 bits", "Use a float")
    return word


def const(value: Any) -> Value:
    """A value that is known now. A tuple, a slice or a range becomes a record of such."""
    if isinstance(value, tuple):
        return record(type(value), list(map(const, value)))
    if isinstance(value, slice | range):
        return record(type(value), [const(value.start), const(value.stop), const(value.step)])
    return Value(Const(value))


def number(cls: type, word: Word) -> Value:
    """The number of this class that a word holds."""
    return Value(NUMBER[cls], (word,)) if isinstance(word, Reg) else const(number_in(cls, word))


def integer(word: Word) -> Value:
    """A word as a Python int."""
    return number(int, word)


def boolean(word: Word) -> Value:
    """A word, 0 or 1, as a Python bool."""
    return number(bool, word)


def record(cls: type, fields: Sequence[Value], detail: Any = None) -> Value:
    """An immutable thing of this class that is made of these values."""
    words = [word for field in fields for word in field.words]
    return Value(Record(cls, detail, [field.kind for field in fields]), words)


NONE, UNSET = const(None), Value(MISSING)


def words_as(value: Value, kind: Kind) -> Sequence[Word]:
    """The words of a value in the layout of a kind that is at least as wide."""
    own = value.kind
    if own is kind:
        return value.words
    if own is NEVER:
        return [0] * kind.width
    if type(kind) is Either:
        words: list[Word] = [0] * kind.width
        words[0] = tag_of(value)
        for option in options_of(own):
            start, wider = kind.starts[option.family], kind.options[option.family]
            words[start : start + wider.width] = words_as(option_of(value, option), wider)
        return words
    if type(kind) is Record:
        return [w for x, k in zip(value.fields, kind.fields, strict=True) for w in words_as(x, k)]
    return (value.word,) if type(kind) is Number else value.words


def tag_of(value: Value) -> Word:
    """The number of the family that a value is of."""
    return value.words[0] if type(value.kind) is Either else code.facts.tag_of(value.kind.family)


def option_of(value: Value, option: Kind) -> Value:
    """A value where it is known to be of one of its kind's options."""
    if type(value.kind) is not Either:
        return value
    start = value.kind.starts[option.family]
    return Value(option, value.words[start : start + option.width])


def narrowed(value: Value, keep: Callable[[Kind], bool]) -> Value:
    """A value where it is known to be of one of the options that `keep` accepts."""
    kept = [option_of(value, option) for option in options_of(value.kind) if keep(option)]
    if len(kept) < 2:
        return kept[0] if kept else Value(NEVER)
    words = [value.words[0], *(word for option in kept for word in option.words)]
    return Value(Either({option.kind.family: option.kind for option in kept}), words)
