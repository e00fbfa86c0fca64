"""Operators, truth and subscripts, for values of any family."""

import ast
import enum
import functools
import operator
import types
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError, Word, below, same
from ..machine.flow import Label, branch, fail, only, require, split, split_all, split_fields
from ..machine.kinds import (
    BOOLS,
    FLOATS,
    NUMBERS,
    SHORT_TEXTS,
    Const,
    Record,
    Site,
    Transient,
    option_in,
    options_of,
)
from ..machine.values import Value, boolean, const, number, record, tag_of
from ..operations import numbers, ufuncs
from ..operations.arrays import Array, is_array
from ..operations.containers import View, is_short_tuple, position
from ..operations.converting import count_of, is_sequence, member_of
from ..operations.indexing import array_item, set_array_item
from ..operations.numbers import as_number, folded
from ..operations.tables import symbols_equal
from ..operations.texts import is_text, text_of, texts_equal
from ..state.objects import ARRAY_MAKERS, LONGEST_RECORD, Closure, Deferred, Opaque
from ..state.world import world
from .attributes import special
from .calls import call, call_idiom, literal
from .refusals import check_usable

# By the class of an operator's node, the name of its function in the module `operator`.
BINARY: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and_", ast.BitOr: "or_",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip
COMPARISONS: dict[type, str] = {
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
UNARY: dict[type, str] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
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
    if type(value.kind) is Const and not _has_own(value, "bool"):
        return int(bool(value.constant))
    if is_array(value):
        return truth(single_entry(value, ValueError))
    if is_sequence(value) and not _has_own(value, "bool"):
        return count_of(value) > 0
    if value.cls is Opaque and not {"__bool__", "__len__"} & set(dir(value.kind.detail)):
        return 1
    method = special(value, "__bool__") or special(value, "__len__")
    return truth(call(method, [])) if method else 1


def identical(a: Value, b: Value, is_strict: bool = False) -> Word:
    """`a is b`. Equal numbers or tuples count as identical, or trap if it `is_strict`."""
    shared = [option for option in options_of(a.kind) if option_in(b.kind, option.family)]
    if not shared:
        return 0
    if all(type(option) is Const and option.cls not in NUMBERS for option in shared):
        return same(tag_of(a), tag_of(b))

    def for_two(x: Value, y: Value) -> Value:
        is_same = _are_identical(x, y)
        if is_strict and x.kind.family == y.kind.family:
            require(_has_identity(x) | is_same ^ 1, "equal numbers or tuples are compared by `is`")
        return boolean(is_same)

    return split_all([a, b], for_two).word


def _has_identity(value: Value) -> Word:
    """1 if Python has only one object for the words of a value."""
    if value.cls is int:
        return below(value.word + 5, 262)  # CPython keeps -5 to 256
    if value.cls in NUMBERS:
        return int(value.cls in BOOLS)
    return int(type(value.kind) is not Record or is_array(value))


def _are_identical(a: Value, b: Value) -> Word:
    if a.kind.family != b.kind.family:
        return 0
    if a.cls in (Opaque, Deferred):
        name = a.kind.detail.__name__ if a.cls is Opaque else "str"
        raise UntranslatableError(f"it compares two {name} objects by `is`", "Compare numbers")
    if type(a.kind) is Record:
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
    if name == "add" and _are_growing_tuples(a, b):
        return call_idiom(tuple.__add__, a, b)
    return split_all([a, b], lambda x, y: _binary(name, x, y))


def _are_growing_tuples(a: Value, b: Value) -> bool:
    """Whether two values are tuples of so many lengths that they are better kept on the heap."""
    options = [*options_of(a.kind), *options_of(b.kind)]
    return len(options) > 3 and all(option.cls is tuple for option in options)


def _binary(name: str, a: Value, b: Value) -> Value:
    if a.cls in NUMBERS and b.cls in NUMBERS:
        return binary(name, a, b)
    if _is_numpy(a) or is_array(a) or (not _has_own(a, name) and (_is_numpy(b) or is_array(b))):
        return _with_numpy(name, a, b)
    if _has_own(a, name) or _has_own(b, _reflected(name)):
        return _by_methods(name, a, b)
    if a.is_constant and b.is_constant:
        return literal(folded(getattr(operator, name), a.constant, b.constant))
    if (x := as_number(a)) and (y := as_number(b)):
        if name in ("and_", "or_", "xor") and any(issubclass(z.cls, enum.Flag) for z in (a, b)):
            raise UntranslatableError("it combines a flag with a number", "Use int(the flag)")
        return binary(name, x, y)
    if name in ("eq", "ne"):
        return _equality(name, a, b)
    if (is_text(a) and name in ("add", "mod", "mul")) or (is_text(b) and name == "mul"):
        return text_of(getattr(operator, name), [a, b])
    if name == "add" and is_short_tuple(a) and is_short_tuple(b):
        return record(tuple, [*a.fields, *b.fields])
    is_few = b.is_constant and b.cls is int and b.constant <= LONGEST_RECORD
    if name == "mul" and is_short_tuple(a) and is_few:
        return record(tuple, a.fields * b.constant)
    return _by_methods(name, a, b)


def _with_numpy(name: str, a: Value, b: Value) -> Value:
    """`a OP b`, where NumPy decides, and at most one of them is a plain number."""
    a, b = _as_numpy_sees(a), _as_numpy_sees(b)
    if a.cls in NUMBERS and b.cls in NUMBERS:
        return binary(name, a, b)
    is_listed = is_sequence(a) or is_sequence(b)
    if is_array(a) or is_array(b) or (is_listed and name != "mul"):
        return ufuncs.apply(ufuncs.OF_OPERATOR[name], a, b)
    if is_listed and not _has_own(b, "rmul"):
        return _by_methods(name, a, b)
    other = b if _is_numpy(a) else a
    if name in ("eq", "ne") and type(other.kind) is Const and not _has_own(other, name):
        examples = (x.constant if x is other else x.cls(0) for x in (a, b))
        return const(folded(getattr(operator, name), *examples))
    check_usable(other)
    if other is a or special(other, "__len__") or special(other, "__array__") or is_listed:
        fail(f"a number of NumPy's is combined with a {other.cls.__name__}")
    # NumPy hands the object a number of Python's, and takes a comparison's result as its own.
    result = _by_methods(name, numbers.cast(a, type(a.cls(0).item())), b)
    return number(np.bool_, truth(result)) if name in _MIRRORED else result


def _as_numpy_sees(value: Value) -> Value:
    """NumPy takes an IntEnum's member for an int64, and not for a number that fits any type."""
    member = None if value.cls in NUMBERS else as_number(value)
    return const(np.asarray(member.constant)[()]) if member else value


def _is_numpy(value: Value) -> bool:
    return value.cls in NUMBERS and issubclass(value.cls, np.generic)


def _has_own(value: Value, name: str) -> bool:
    """Whether a value's method for an operator is the user's code, which may do anything."""
    method = getattr(value.cls, f"__{name.strip('_')}__", None)
    return isinstance(method, types.FunctionType) and world().is_own(method)


def _reflected(name: str) -> str:
    return _MIRRORED.get(name, f"r{name.strip('_')}")


def _by_methods(name: str, a: Value, b: Value) -> Value:
    """Try the left operand's method, and then the right one's. A subclass's may come first."""
    tries, mirror = [(a, name.strip("_"), b), (b, _reflected(name), a)], f"__{_reflected(name)}__"
    is_overridden = getattr(b.cls, mirror, None) is not getattr(a.cls, mirror, None)
    if a.cls is not b.cls and issubclass(b.cls, a.cls) and (name in _MIRRORED or is_overridden):
        tries.reverse()

    def attempt(at: int) -> Value:
        if at == len(tries):
            return _without_methods(name, a, b)
        ours, plain, theirs = tries[at]
        is_simple = ours.cls in NUMBERS or (type(ours.kind) is Const and not _has_own(ours, plain))
        if is_simple or not (method := special(ours, f"__{plain}__")):
            return attempt(at + 1)
        result = call(method, [theirs])
        return split(result, lambda x: attempt(at + 1) if x.cls is types.NotImplementedType else x)

    return attempt(0)


def _without_methods(name: str, a: Value, b: Value) -> Value:
    if (x := as_number(a)) and (y := as_number(b)):
        return binary(name, x, y)
    if name not in ("eq", "ne"):
        fail(TypeError)
    return boolean(identical(a, b) ^ (name == "ne"))


def _equality(name: str, a: Value, b: Value) -> Value:
    is_negated = name == "ne"
    if (texts := texts_equal(a, b)) is not None:
        return boolean(texts ^ is_negated)
    if is_short_tuple(a) and is_short_tuple(b):
        return boolean(_tuples_equal(a.fields, b.fields) ^ is_negated)
    if _is_function(a) or _is_function(b):
        return boolean(identical(a, b) ^ is_negated)
    if is_negated:
        return boolean(truth(_binary("eq", a, b)) ^ 1)
    return _by_methods(name, a, b)


def _is_function(value: Value) -> bool:
    """Whether a value is a function, a generator or such, which equals only itself."""
    cls = value.cls
    return issubclass(cls, Transient | Closure | types.MethodType) and not issubclass(cls, View)


def _tuples_equal(ours: list[Value], theirs: list[Value]) -> Word:
    if len(ours) != len(theirs):
        return 0
    end = Label()

    def differ(a: Value, b: Value) -> None:
        if a.cls in FLOATS:  # Python would take one NaN object as equal to itself
            require(identical(a, b) ^ 1, "tuples that hold NaN are compared")
        end.jump(const(False))

    def compare() -> Value:
        for a, b in zip(ours, theirs, strict=True):
            branch(truth(binary("eq", a, b)) ^ 1, functools.partial(differ, a, b))
        return const(True)

    end.follow(compare)
    return end.land().word


def unary(name: str, value: Value) -> Value:
    """`neg`, `pos`, `abs` or `invert` of a value."""

    def of_one(one: Value) -> Value:
        if is_array(one):
            return ufuncs.apply(ufuncs.OF_OPERATOR[name], one)
        if one.cls in NUMBERS:
            return numbers.unary(name, one)
        if one.is_constant and not _has_own(one, name):
            return literal(folded(getattr(operator, name), one.constant))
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
        method_name = f"i{name.strip('_')}"
        may_have = type(one.kind) is Site or _has_own(one, method_name)
        if not (may_have and (method := special(one, f"__{method_name}__"))):
            return binary(name, one, other)
        result = call(method, [other])
        if option_in(result.kind, const(NotImplemented).kind.family):
            return only(
                result, lambda x: x.cls is not types.NotImplementedType, "an operator gives up"
            )
        return result

    if all(option.cls in NUMBERS or option.cls is tuple for option in options_of(target.kind)):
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
        if isinstance(one.constant, type) and not isinstance(one.constant, enum.EnumType):
            return one  # as in `deque[int]()`
        if at.is_constant and not isinstance(one.constant, ARRAY_MAKERS):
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
