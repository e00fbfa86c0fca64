"""Operators, truth and subscripts, for values of any family."""

import functools
import operator
import types
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError, Word, same
from ..machine.flow import Label, branch, fail, require, split, split_all, split_fields
from ..machine.heap import Transient
from ..machine.kinds import NUMBERS, SHORT_TEXTS, Const, Record, Site, option_in, options_of
from ..machine.values import Value, boolean, const, record, tag_of
from ..operations import numbers, ufuncs
from ..operations.arrays import Array, is_array
from ..operations.containers import is_short_tuple, position
from ..operations.converting import count_of, is_sequence, member_of
from ..operations.indexing import array_item, set_array_item
from ..operations.numbers import as_number, folded
from ..operations.tables import symbols_equal
from ..operations.texts import is_text, text_of, texts_equal
from ..state.objects import Closure, Opaque
from ..state.world import world
from .attributes import special
from .calls import call, check_usable, literal

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def single_entry(value: Value, failure: Any) -> Value:
    """The one entry of an array."""
    array = Array.of(value)
    require(same(array.size, 1), failure)
    return array.get(array.offset)


def truth(value: Value) -> Word:
    """`bool(value)`."""
    if value.cls in NUMBERS:
        return numbers.nonzero(value)
    return split(value, lambda one: boolean(_truth_of_one(one))).word


def _truth_of_one(value: Value) -> Word:
    if value.cls in NUMBERS or value.cls in SHORT_TEXTS:
        return numbers.nonzero(value)
    if type(value.kind) is Const:
        return int(bool(value.constant))
    if is_array(value):
        return truth(single_entry(value, ValueError))
    if is_sequence(value):
        return count_of(value) > 0
    if value.cls is Opaque and not {"__bool__", "__len__"} & set(dir(value.kind.detail)):
        return 1
    method = special(value, "__bool__") or special(value, "__len__")
    return truth(call(method, [])) if method else 1


def identical(a: Value, b: Value) -> Word:
    """`a is b`. Equal numbers of one class count as identical."""
    shared = [option for option in options_of(a.kind) if option_in(b.kind, option.family)]
    if not shared:
        return 0
    if all(type(option) is Const and option.cls not in NUMBERS for option in shared):
        return same(tag_of(a), tag_of(b))
    return split_all([a, b], lambda x, y: boolean(_are_identical(x, y))).word


def _are_identical(a: Value, b: Value) -> Word:
    if a.kind.family != b.kind.family:
        return 0
    if type(a.kind) is Record:
        if a.cls is Opaque:
            raise UntranslatableError(f"it compares two {a.kind.detail.__name__} objects by `is`")
        return functools.reduce(operator.and_, map(identical, a.fields, b.fields), 1)
    if type(a.kind) is Site:
        a.kind.contents.is_compared = b.kind.contents.is_compared = True
    return 1 if type(a.kind) is Const and a.cls not in NUMBERS else same(a.word, b.word)


def binary(name: str, a: Value, b: Value) -> Value:
    """`a OP b`, by the operator's name in the module `operator`."""
    if a.cls in NUMBERS and b.cls in NUMBERS:
        return numbers.binary(name, a, b) if name != "matmul" else fail(TypeError)
    if name in ("eq", "ne") and (known := symbols_equal(a, b)) is not None:
        return boolean(known ^ (name == "ne"))
    return split_all([a, b], lambda x, y: _binary(name, x, y))


def _binary(name: str, a: Value, b: Value) -> Value:
    if a.is_constant and b.is_constant and not (a.cls in NUMBERS and b.cls in NUMBERS):
        if not (_is_numpy(a) or _is_numpy(b)) and not _has_own(a, name) and not _has_own(b, name):
            return literal(folded(getattr(operator, name), a.constant, b.constant))
    if (x := as_number(a)) and (y := as_number(b)):
        return binary(name, x, y)
    is_listed = (_is_numpy(a) and is_sequence(b)) or (_is_numpy(b) and is_sequence(a))
    if is_array(a) or is_array(b) or (is_listed and name != "mul"):
        return ufuncs.apply(ufuncs.OF_OPERATOR[name], a, b)
    if name in ("eq", "ne"):
        return _equality(name, a, b)
    if is_text(a) and name in ("add", "mod", "mul"):
        return text_of(getattr(operator, name), [a, b])
    if name == "add" and is_short_tuple(a) and is_short_tuple(b):
        return record(tuple, [*a.fields, *b.fields])
    if name == "mul" and is_short_tuple(a) and b.is_constant and b.cls is int and b.constant < 17:
        return record(tuple, a.fields * b.constant)
    return _by_methods(name, a, b, lambda: fail(TypeError))


def _is_numpy(value: Value) -> bool:
    return value.cls in NUMBERS and issubclass(value.cls, np.generic)


def _has_own(value: Value, name: str) -> bool:
    """Whether a constant's operator is the user's code, which may do anything."""
    method = getattr(value.cls, f"__{name.strip('_')}__", None)
    return isinstance(method, types.FunctionType) and world().is_own(method)


def _by_methods(name: str, a: Value, b: Value, otherwise: Any) -> Value:
    """Try the left operand's method, and then the right one's."""
    plain = name.strip("_")
    tries = (a, f"__{plain}__", b), (b, f"__{_MIRRORED.get(name, f'r{plain}')}__", a)

    def attempt(at: int) -> Value:
        if at == len(tries):
            return otherwise()  # type: ignore[no-any-return]
        ours, method_name, theirs = tries[at]
        is_simple = (
            ours.cls in NUMBERS or type(ours.kind) is Const and not _has_own(ours, method_name)
        )
        if is_simple or not (method := special(ours, method_name)):
            return attempt(at + 1)
        result = call(method, [theirs])
        return split(result, lambda x: attempt(at + 1) if x.cls is type(NotImplemented) else x)

    return attempt(0)


def _equality(name: str, a: Value, b: Value) -> Value:
    is_negated = name == "ne"
    if (texts := texts_equal(a, b)) is not None:
        return boolean(texts ^ is_negated)
    if is_short_tuple(a) and is_short_tuple(b):
        return boolean(_tuples_equal(a.fields, b.fields) ^ is_negated)
    if any(issubclass(x.cls, Transient | Closure | types.MethodType) for x in (a, b)):
        return boolean(identical(a, b) ^ is_negated)
    if is_negated and not (_has_own(a, name) or _has_own(b, name)):
        return boolean(truth(_equality("eq", a, b)) ^ 1)
    return _by_methods(name, a, b, lambda: boolean(identical(a, b) ^ is_negated))


def _tuples_equal(ours: list[Value], theirs: list[Value]) -> Word:
    if len(ours) != len(theirs):
        return 0
    end = Label()

    def compare() -> Value:
        for a, b in zip(ours, theirs, strict=True):
            branch(truth(binary("eq", a, b)) ^ 1, lambda: end.jump(const(False)))
        return const(True)

    end.follow(compare)
    return end.land().word


def unary(name: str, value: Value) -> Value:
    """`neg`, `pos`, `abs` or `invert` of a value."""

    def of_one(one: Value) -> Value:
        if is_array(one):
            return ufuncs.apply(ufuncs.OF_OPERATOR[name], one)
        if number := as_number(one):
            return numbers.unary(name, number)
        return call(special(one, f"__{name}__") or fail(TypeError), [])

    return split(value, of_one)


def in_place(name: str, target: Value, other: Value) -> Value:
    """The value that `target OP= other` assigns."""

    def write_back(array: Value, result: Value) -> None:
        dtype = result.kind.detail if is_array(result) else np.dtype(result.cls)
        require(bool(np.can_cast(dtype, array.kind.detail, "same_kind")), TypeError)
        require(not is_array(result) or len(result.fields) == len(array.fields), ValueError)
        set_array_item(array, const(...), result)

    def for_one(one: Value) -> Value:
        if is_array(one):
            split(binary(name, one, other), lambda result: write_back(one, result))
            return one
        method = special(one, f"__i{name.strip('_')}__") if type(one.kind) is Site else None
        return call(method, [other]) if method else binary(name, one, other)

    if all(option.cls in NUMBERS for option in options_of(target.kind)):
        return binary(name, target, other)
    return split(target, for_one)


def get_item(thing: Value, index: Value) -> Value:
    """`thing[index]`."""

    def of_sequence(one: Value, at: Value) -> Value:
        if at.cls is not slice:
            at = single_entry(at, TypeError) if is_array(at) and len(at.fields) == 2 else at
            return member_of(one, position(at, count_of(one)))
        if is_short_tuple(one) and at.is_constant:
            return record(tuple, one.fields[at.constant])
        return _by_method(one, "__getitem__", at)

    def of_constant(one: Value, at: Value) -> Value:
        if at.is_constant:
            return literal(folded(operator.getitem, one.constant, at.constant))
        if isinstance(one.constant, str | bytes) and at.cls is not slice:
            return of_sequence(const(tuple(one.constant)), at)
        return _by_method(one, "__getitem__", at)

    def for_one(one: Value) -> Value:
        if is_array(one):
            return array_item(one, index)
        if is_sequence(one):
            return split_fields(index, lambda at: of_sequence(one, at))
        if one.cls in NUMBERS:
            fail("a number is indexed")
        if type(one.kind) is Const:
            return split_fields(index, lambda at: of_constant(one, at))
        return _by_method(one, "__getitem__", index)

    return split(thing, for_one)


def _by_method(thing: Value, name: str, *arguments: Value) -> Value:
    check_usable(thing)
    return call(special(thing, name) or fail(TypeError), list(arguments))


def set_item(thing: Value, index: Value, value: Value) -> None:
    """`thing[index] = value`."""

    def for_one(one: Value) -> None:
        if is_array(one):
            set_array_item(one, index, value)
        else:
            _by_method(one, "__setitem__", index, value)

    split(thing, for_one)


def delete_item(thing: Value, index: Value) -> None:
    """`del thing[index]`."""
    split(thing, lambda one: _by_method(one, "__delitem__", index))
