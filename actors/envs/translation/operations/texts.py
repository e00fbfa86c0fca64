"""Texts. Those that are known now are constants. Any other can be stored, and not looked into."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError, Word, same
from ..machine.kinds import SHORT_TEXTS, Const, Either, Record, Site, leaves_in, word_of
from ..machine.values import Value, const, record, words_as
from ..state.objects import Deferred, Opaque
from ..state.world import HELD_TEXT
from .numbers import folded

UNREADABLE = (
    "it looks into a text that is put together at run time",
    "Use numbers or tuples, or pick the text from a list that __init__ has made",
)


def is_text(value: Value) -> bool:
    """Whether a value is a str, known or not."""
    return value.cls in (str, np.str_, Deferred) or (
        value.cls is Opaque and value.kind.detail is str
    )


def text_of(function: Callable[..., str], values: Sequence[Value]) -> Value:
    """The text that a pure function makes of some values."""
    if all(value.is_constant for value in values):
        return const(folded(function, *(value.constant for value in values)))
    for value in values:
        for _, kind in leaves_in(value.kind):
            is_opaque = type(kind) is Record and kind.cls is Opaque and kind.detail is not str
            if type(kind) is Site or is_opaque:
                raise UntranslatableError(
                    "it makes a text of an array, a list or an object", "Leave that out"
                )
    made = record(Deferred, [const(function), *values])
    # Python would hand it back as a finished text.
    kind = Either({made.kind.family: made.kind, HELD_TEXT.family: HELD_TEXT})
    return Value(kind, words_as(made, kind))


def _short_word(value: Value, like: Any) -> Word | None:
    """The word of a text of the same sort as an array's entry, if it could be one."""
    if value.cls is like:
        return value.word
    if type(value.kind) is Const and isinstance(value.kind.value, like.__bases__):
        return word if (word := word_of(value.kind.value)) < 2**63 else None
    return None


def texts_equal(a: Value, b: Value) -> Word | None:
    """Whether two values are equal, if one is a text that is not known now. Otherwise None."""
    for ours, theirs in ((a, b), (b, a)):
        if is_text(ours) and ours.cls in (Deferred, Opaque):
            if is_text(theirs):
                raise UntranslatableError(*UNREADABLE)
            return 0
    for ours, theirs in ((a, b), (b, a)):
        if ours.cls in SHORT_TEXTS:
            word = _short_word(theirs, ours.cls)
            return 0 if word is None else same(ours.word, word)
    return None
