"""Goes through iterables. A generator runs where it is used, with its consumer at each yield."""

import ast
import collections
import contextlib
import copy
import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..machine.code import Reg, UntranslatableError, Word, code, same
from ..machine.flow import Label, assign, branch, fail, loop, require, split, times
from ..machine.kinds import NUMBERS, Const, Record, Site, Transient, changes, options_of
from ..machine.values import Value, const, integer, record
from ..operations.arrays import Array, is_array
from ..operations.containers import append, is_short_tuple, sequence_of
from ..operations.converting import count_of, is_sequence, member_of
from ..operations.indexing import array_item
from ..state.objects import LONGEST_RECORD, SETS
from .attributes import special
from .calls import call, run
from .frames import Frame, Generator

Body = Callable[[Value], object]
_ALWAYS_UNROLLED, _MOST_UNROLLED = 4, 8
_ITEMS = "<items>"


class NotFixedError(Exception):
    """The number of an iterable's items is not known now."""


class _AnyOrder(Transient):
    """The class of an iterable whose order makes no difference, so that it may be a set."""


class _Unrolled(Transient):
    """The class of a tuple for which each round of a loop is to be written out."""


def in_any_order(value: Value) -> Value:
    """An iterable, for a consumer to which the order of the items makes no difference."""
    return record(_AnyOrder, [value])


def _count(value: Value) -> Word:
    if not is_array(value):
        return count_of(value)
    return shape[0] if (shape := Array.of(value).shape) else fail(TypeError)


def _item(value: Value, index: Word) -> Value:
    return array_item(value, integer(index)) if is_array(value) else member_of(value, index)


def _rounds_to_unroll(value: Value, is_asked: bool) -> int | None:
    """The number of rounds, if each is to be written out. Those of mixed items must be."""
    if is_short_tuple(value):
        kinds = value.kind.fields
        families = {tuple(option.family for option in options_of(kind)) for kind in kinds}
        is_plain = all(kind.cls in NUMBERS or kind.cls is tuple for kind in kinds)
        is_looped = len(kinds) > _ALWAYS_UNROLLED and len(families) == 1 and is_plain
        return None if is_looped and not is_asked else len(kinds)
    if not is_asked:
        return None
    if isinstance(count := _count(value), Reg) or count > _MOST_UNROLLED:
        raise NotFixedError
    return count


def _by_index(value: Value, body: Body, is_unrolled: bool) -> None:
    if (rounds := _rounds_to_unroll(value, is_unrolled)) is not None:
        path, node = code.path, code.node
        for index in range(rounds):
            code.path, code.node = path, node
            code.path = code.here(index)
            body(_item(value, index))
        code.path, code.node = path, node
        return
    done, first_count = Label(), _count(value)

    def one_round(index: Reg) -> None:
        count = _count(value)  # a list may change meanwhile
        if value.cls is collections.deque:
            require(same(count, first_count), RuntimeError)
        branch(index >= count, done.jump)
        body(_item(value, index))

    done.follow(lambda: loop(one_round))
    done.land()


def _run_generator(value: Value, body: Body, is_unrolled: bool, is_unordered: bool) -> Value:
    template, names = value.kind.detail
    frame: Frame = copy.copy(template)
    frame.key, frame.exit, frame.around = code.here(frame.node), Label(), []
    frame.is_unrolled, frame.is_unordered, outside = is_unrolled, is_unordered, code.handlers

    def on_yield(item: Value) -> None:
        inside = code.handlers, code.place, code.path, code.node
        code.handlers, code.path = outside, code.here()
        oldest_written = changes.oldest_written
        body(item)
        if is_unordered:  # the consumer has vouched for its own effects
            changes.oldest_written = oldest_written
        code.handlers, code.place, code.path, code.node = inside

    frame.on_yield = on_yield
    if isinstance(frame.node, ast.FunctionDef | ast.Lambda):
        return run(frame, dict(zip(names, value.fields, strict=True)))
    return run(frame, {}, Clauses(frame.node, value.fields[0]))


class Clauses:
    """The loops of a comprehension, as a node. Its first iterable has been evaluated."""

    def __init__(self, node: Any, first: Value) -> None:
        self.node, self.first = node, first


def iterate(value: Value, body: Body, is_unrolled: bool = False) -> Value:
    """Write `body` for the items of an iterable. If `is_unrolled`, once for each.

    Gives what a generator returns.
    """
    is_unordered = value.cls is _AnyOrder

    def for_one(one: Value) -> Value | None:
        if type(one.kind) is Const and isinstance(one.kind.value, str | bytes | enum.EnumType):
            one = const(tuple(one.kind.value))
        if one.cls in SETS and not is_unordered:
            _check_order(one.kind)
        if is_array(one) or is_sequence(one):
            _by_index(one, body, is_unrolled)
        elif one.cls is _Unrolled:
            _by_index(one.fields[0], body, is_unrolled=True)
        elif one.cls is Generator:
            return _run_generator(one, body, is_unrolled, is_unordered)
        elif method := special(one, "__iter__"):
            iterator = call(method, [])
            if iterator.cls is one.cls:
                raise UntranslatableError("it uses an iterator class", "Write a generator")
            return iterate(iterator, body, is_unrolled)
        elif special(one, "__getitem__"):
            raise UntranslatableError(
                "it goes through an object that has no __iter__", "Give it one"
            )
        else:
            fail(TypeError)
        return None

    return split(value.fields[0] if is_unordered else value, for_one)


def _check_order(members: Site) -> None:
    """Refuse a set whose order depends on its history, which only Python knows."""
    if not members.contents.is_untouched():
        raise UntranslatableError("it depends on the order of a set", "Go through sorted(the set)")


@contextlib.contextmanager
def _watching(on_effect: Callable[[], None]) -> Iterator[None]:
    """Call a function afterwards, if the code that is written meanwhile has a side effect."""
    outer, start, changes.oldest_written = changes.oldest_written, changes.clock, math.inf
    try:
        yield
    finally:  # also if every path has left by a jump
        has_effect = changes.oldest_written <= start
        changes.oldest_written = min(outer, changes.oldest_written)
        if has_effect:
            on_effect()


def iterate_in_any_order(value: Value, body: Body) -> None:
    """Write `body` for each item. A set will do as well, if `body` has no side effect."""
    sets = [x for x in options_of(value.kind) if isinstance(x, Site) and x.cls in SETS]

    def check_orders() -> None:
        for members in sets:
            _check_order(members)

    with _watching(check_orders):
        iterate(in_any_order(value) if sets else value, body)


def collect_early(value: Value) -> Value:
    """`list(value)`, for an iterator that Python would run later, and so may have no effect."""

    def refuse() -> None:
        raise UntranslatableError(
            "it gives zip or itertools a generator that has side effects", "Make it a list"
        )

    with _watching(refuse):
        return collect(list, value)


def with_known_numbers(value: Value, loop_node: ast.AST) -> Value:
    """An iterable. A short range is written out for a loop that makes texts, such as keys."""
    is_short = value.cls is range and value.is_constant and len(value.constant) <= LONGEST_RECORD
    if is_short and any(isinstance(node, ast.JoinedStr) for node in ast.walk(loop_node)):
        return record(_Unrolled, [const(tuple(value.constant))])
    return value


def fixed_items(value: Value) -> Sequence[Value] | None:
    """An iterable's items, if there are always the same few. If not, nothing has been written."""
    if is_short_tuple(value):
        return value.fields
    key, failed = code.here(_ITEMS), code.facts.remembered
    if key in failed:
        return None
    take_back = code.mark()
    code.variables = {**code.variables, key: {_ITEMS: const(())}}

    def so_far() -> list[Value]:
        items: Value = code.variables[key][_ITEMS]
        if type(items.kind) is not Record or len(items.kind.fields) > LONGEST_RECORD:
            raise NotFixedError
        return items.fields

    try:
        iterate(value, lambda item: assign(key, _ITEMS, record(tuple, [*so_far(), item])), True)
        items = so_far()
    except NotFixedError:
        take_back()
        failed[key] = True
        return None
    code.variables = {frame: x for frame, x in code.variables.items() if frame != key}
    return items


def collect(cls: type, value: Value) -> Value:
    """`list(value)` or `tuple(value)`."""
    if (items := fixed_items(value)) is not None:
        is_short = cls is tuple and len(items) <= LONGEST_RECORD
        return record(tuple, items) if is_short else sequence_of(cls, items)
    made = sequence_of(cls, [], "grown")
    iterate(value, lambda item: append(made, item))
    return made


def spread(value: Value) -> Sequence[Value]:
    """The items of `*value` in a call."""
    if (items := fixed_items(value)) is None:
        raise UntranslatableError(
            "it gives * something whose length changes, or is over 8", "Pass it whole"
        )
    return items


def unpacked(value: Value, count: int, star: int | None) -> Value:
    """A tuple of `count` values for an assignment. The one at `star` is a list of the rest."""

    def for_one(one: Value) -> Value:
        if not (is_array(one) or is_sequence(one)):
            return split(collect(tuple, one), for_one)
        length = _count(one)
        if star is None:
            require(same(length, count), ValueError)
            return record(tuple, [_item(one, index) for index in range(count)])
        require(length >= count - 1, ValueError)
        stop = length - (count - 1 - star)
        if isinstance(stop, Reg) or stop > LONGEST_RECORD:
            rest = sequence_of(list, [])
            times(stop - star, lambda index: append(rest, _item(one, index + star)))
        else:
            rest = sequence_of(list, [_item(one, index) for index in range(star, stop)])
        after = [_item(one, stop + index) for index in range(count - 1 - star)]
        return record(tuple, [*(_item(one, index) for index in range(star)), rest, *after])

    return split(value, for_one)
