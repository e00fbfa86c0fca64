"""The builtins that look at classes and attributes, convert numbers or collect items."""

import functools
import operator
import types
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError, code
from ..machine.flow import Label, branch, fail, is_among, require, split_all, split_fields
from ..machine.kinds import NUMBERS, Const, Kind, is_present
from ..machine.values import UNSET, Value, boolean, const, integer, narrowed, record
from ..operations.arrays import Array, is_array, map_entries, shape_from
from ..operations.containers import slice_range
from ..operations.converting import count_of, is_sequence, to_array
from ..operations.numbers import as_number, cast, folded, index_of
from ..operations.registry import primitive
from ..operations.texts import is_text, text_of
from ..operations.ufuncs import elementwise
from ..state.objects import Closure, Deferred
from . import operators
from .attributes import (
    Super,
    class_of,
    find_attribute,
    present,
    set_attribute,
    set_own_attribute,
    special,
)
from .calls import call, literal
from .frames import Caught, Function, Generator
from .iteration import collect, fixed_items, in_any_order

_SHOWN_AS = {Deferred: str, Generator: types.GeneratorType, Function: types.FunctionType}


def _class_of(kind: Kind) -> Any:
    cls = class_of(kind)
    if cls is Caught:
        raise UntranslatableError("it looks at an exception's class", "Write an `except` for each")
    return types.FunctionType if issubclass(cls, Closure) else _SHOWN_AS.get(cls, cls)


def is_instance(kind: Kind, classes: Any) -> bool:
    """`isinstance`, for the values of one family."""
    try:
        if type(kind) is Const:
            return isinstance(kind.value, classes)
        return issubclass(_class_of(kind), classes)
    except TypeError:
        raise UntranslatableError(f"it gives isinstance {classes}", "Give it a class") from None


@primitive(isinstance, whole=(0,))
def _isinstance(value: Value, classes: Value) -> Value:
    return boolean(is_among(value, lambda kind: is_instance(kind, classes.constant)))


@primitive(type)
def _type(value: Value) -> Value:
    return const(_class_of(value.kind))


@primitive(callable)
def _callable(value: Value) -> Value:
    return const(any("__call__" in vars(cls) for cls in _class_of(value.kind).__mro__))


@primitive(super)
def _super(cls: Value, thing: Value) -> Value:
    return record(Super, [thing], cls.constant)


def _name_in(name: Value) -> Any:
    if not name.is_constant:
        raise UntranslatableError("it puts an attribute's name together at run time", "Use a dict")
    return name.constant


@primitive(getattr, whole=(2,))
def _getattr(thing: Value, name: Value, default: Value | None = None) -> Value:
    if default is None:
        return present(find_attribute(thing, _name_in(name)))
    found = _attribute_or_missing(thing, _name_in(name))
    return branch(is_among(found, is_present), lambda: narrowed(found, is_present), lambda: default)


@primitive(hasattr)
def _hasattr(thing: Value, name: Value) -> Value:
    found = _attribute_or_missing(thing, _name_in(name))
    return boolean(is_among(found, is_present))


def _attribute_or_missing(thing: Value, name: str) -> Value:
    """An attribute, which is `MISSING` also where a property raises AttributeError."""
    caught, end = Label(), Label()

    def guarded() -> Value:
        code.handlers = ((AttributeError, caught), *code.handlers)
        return find_attribute(thing, name)

    end.follow(guarded)
    end.follow(lambda: caught.go_on(lambda: UNSET))
    return end.land()


@primitive(setattr, whole=(2,))
def _setattr(thing: Value, name: Value, value: Value) -> None:
    set_attribute(thing, _name_in(name), value)


@primitive(object.__setattr__, whole=(2,))
def _set_own(thing: Value, name: Value, value: Value) -> None:
    set_own_attribute(thing, _name_in(name), value)


@primitive(object.__init__)
def _no_init(thing: Value) -> None:
    pass


@primitive(len)
def _len(value: Value) -> Value:
    if is_sequence(value):
        return integer(count_of(value))
    if value.is_constant:
        return const(folded(len, value.constant))
    return call(special(value, "__len__") or fail(TypeError), [])


@primitive(range)
def _range(*given: Value) -> Value:
    require(1 <= len(given) <= 3, TypeError)
    words = [index_of(_scalar(value)) for value in given]
    start, stop, step = [0, *words, 1] if len(words) == 1 else [*words, 1][:3]
    require((step > 0) | (step < 0), ValueError)
    return record(range, list(map(integer, (start, stop, step))))


@primitive(slice, whole=(0, 1, 2))
def _slice(*given: Value) -> Value:
    none = const(None)
    return record(slice, [none, *given, none] if len(given) == 1 else [*given, none][:3])


@primitive()
def range_of(cut: Value, length: Value) -> Value:
    """The indices that a slice picks from a sequence of this length."""

    def of_one(one: Value) -> Value:
        first, step, count = slice_range(one, length.word)
        return record(range, list(map(integer, (first, first + count * step, step))))

    return split_fields(cut, of_one)


@primitive(tuple)
def _tuple(items: Value | None = None) -> Value:
    return collect(tuple, items or const(()))


@primitive(list)
def _list(items: Value | None = None) -> Value:
    return collect(list, items or const(()))


@primitive(whole=(0,))
def unordered(items: Value) -> Value:
    """An iterable, which may be a set, for a loop in which the order makes no difference."""
    return in_any_order(items)


@primitive()
def as_shape(given: Value) -> Value:
    """An integer as it is, or the sides in any short sequence as a tuple."""
    items = fixed_items(given) if is_sequence(given) or is_array(given) else None
    return given if items is None else record(tuple, items)


@primitive(bool, operator.truth, whole=(0,))
def _bool(value: Value | None = None) -> Value:
    return boolean(operators.truth(value) if value else 0)


@primitive(abs, operator.abs, whole=(0,))
def _abs(value: Value) -> Value:
    return operators.unary("abs", value)


def _scalar(value: Value) -> Value:
    """The number in an array that has no axes. Anything else stays as it is."""
    if not is_array(value):
        return value
    require(not Array.of(value).shape, "an array is taken for a number")
    return operators.single_entry(value, TypeError)


def _convert(cls: Any, value: Value) -> Value:
    """`cls(value)`, for a class of numbers."""
    if issubclass(cls, np.generic) and (is_array(value) or is_sequence(value)):
        return to_array(value, cls)
    if number := as_number(_scalar(value)):
        return cast(number, cls)
    if is_text(value) and not value.is_constant:
        raise UntranslatableError("it reads a number from a text", "Do that in __init__")
    if value.is_constant:
        return literal(folded(cls, value.constant))
    method = special(value, f"__{cls.__name__}__")
    return call(method or fail(f"a {value.cls.__name__} is made a number"), [])


@primitive(operator.index)
def _index(value: Value) -> Value:
    return integer(index_of(_scalar(value)))


def _text(function: Any, *values: Value) -> Value:
    return text_of(function, values)


for _cls in NUMBERS - {bool}:
    primitive(_cls)(functools.partial(_convert, _cls))
for _name in (*operators.BINARY.values(), *operators.COMPARISONS.values()):
    if _name != "pow":  # which has an idiom
        primitive(getattr(operator, _name), whole=(0, 1))(
            functools.partial(operators.binary, _name)
        )
for _function in (str, repr, format, str.format):
    primitive(_function)(functools.partial(_text, _function))


@primitive()
def vectorize(function: Value, shape: Value, *operands: Value) -> Value:
    """A function's results for broadcast numbers, in C's order. With no `shape`, as a ufunc's."""

    def one(*entries: Value) -> Value:
        return call(function, entries)

    if shape.cls is type(None):
        return elementwise(one, operands)

    def filled(sides: Value, *given: Value) -> Value:
        return map_entries(one, given, shape_from(sides)).value

    arrays = [to_array(x) if is_sequence(x) else x for x in operands]
    return split_fields(shape, lambda sides: split_all([sides, *arrays], filled))


@primitive()
def leave_to_python(reason: Value) -> None:
    """End the translated code here, for a case that is too rare to be worth translating."""
    fail(reason.constant)


@primitive()
def untranslatable(cause: Value, remedy: Value) -> None:
    """Refuse the environment, if the code can get here."""
    raise UntranslatableError(cause.constant, remedy.constant)
