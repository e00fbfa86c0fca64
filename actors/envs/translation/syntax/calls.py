"""Calls: of the user's functions, which are inlined, of classes, and of what has a replacement."""

import ast
import dataclasses
import enum
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ..machine.code import UntranslatableError, code
from ..machine.flow import Label, branch, fail, split, split_all
from ..machine.kinds import NUMBERS, Const, Either, Site, options_of
from ..machine.values import NONE, Value, const, record
from ..operations.containers import sequence_of
from ..operations.fields import lifted, load_field, new_object, store_field
from ..operations.numbers import folded
from ..operations.registry import REPLACEMENTS
from ..operations.tables import keys_equal, table_of
from ..operations.ufuncs import apply
from ..state.objects import (
    GENERATORS,
    Closure,
    Primitive,
    is_constant,
    is_generated,
    is_named_tuple,
)
from ..state.world import world
from .dataclass_methods import WRITTEN, dataclass_method
from .frames import CLOSURE, Frame, Function, Generator, evaluate, execute, is_literal
from .recursion import inline_or_call
from .refusals import check_usable, refuse
from .sources import definition_of

Named = Mapping[str, Value]
Defaults = Callable[[str, int], Value]  # by a parameter's name, and its place among the optional
NO_NAMES: Named = {}
_DEEPEST = 100
# Called at once if their arguments are constants.
_PURE = {
    *(abs, bool, chr, divmod, float, int, len, max, min, ord, pow, round, str, sum, issubclass),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.can_cast, np.result_type, np.promote_types),
    *(np.prod, *NUMBERS, *filter(callable, vars(math).values()), operator.index),
    enum.Flag.__contains__,
}
_PURE_CLASSES = (str, bytes, int, float, np.dtype)


def literal(result: Any) -> Value:
    """What a pure function has given, as a value."""
    if type(result) is list:
        return sequence_of(list, list(map(literal, result)))
    if isinstance(result, tuple):
        return record(type(result), list(map(literal, result)))
    if isinstance(result, slice | range) or is_constant(result):
        return const(result)
    refuse("makes", type(result))


def call(callee: Value, arguments: Sequence[Value], named: Named = NO_NAMES) -> Value:
    """Translate a call."""
    kind = callee.kind
    if type(kind) is Either:
        return split(callee, lambda one: call(one, arguments, named))
    if kind.cls is Primitive or (type(kind) is Const and callable(kind.value)):
        return _call_constant(kind.value, arguments, named)
    if kind.cls is types.MethodType:
        function, owner = callee.fields
        return call(function, [owner, *arguments], named)
    if kind.cls is Function or issubclass(kind.cls, Closure):
        return _enter(callee, arguments, named)
    check_usable(callee)
    if type(kind) is Site and any("__call__" in vars(base) for base in kind.cls.__mro__):
        return call(method_of(kind.cls, "__call__"), [callee, *arguments], named)
    fail(TypeError)


def call_idiom(function: Any, *arguments: Value) -> Value:
    """Translate a call of a live function."""
    return _call_constant(function, arguments, NO_NAMES)


def _is_pure(function: Any) -> bool:
    owner = getattr(function, "__objclass__", None)
    return function in _PURE or (owner is not None and issubclass(owner, _PURE_CLASSES))


def _call_constant(function: Any, arguments: Sequence[Value], named: Named) -> Value:
    given = [*arguments, *named.values()]
    replacement = REPLACEMENTS.get(function, function if type(function) is Primitive else None)
    if _is_pure(function) and all(_is_foldable(x, may_split=not replacement) for x in given):
        return _fold(function, replacement, arguments, named)
    if replacement:
        return _replace(replacement, function, arguments, named)
    if isinstance(function, np.ufunc) and (named or len(arguments) > function.nin):
        return _replace(
            REPLACEMENTS[np.ufunc.__call__], function, [const(function), *arguments], named
        )
    if isinstance(function, np.ufunc):
        return split_all(arguments, lambda *known: apply(function, *known))
    if isinstance(function, type):
        return _construct(function, arguments, named)
    if type(function) is types.FunctionType and world().is_own(function):
        return _enter(const(function), arguments, named)
    if _is_pure(function):
        for value in given:
            check_usable(value)
    refuse("calls", function)


def _is_foldable(value: Value, may_split: bool) -> bool:
    """Whether a pure function can be given an argument now. A `key` might do anything."""
    if type(value.kind) is Either:
        return may_split and all(_is_foldable(Value(x), False) for x in options_of(value.kind))
    is_function = type(value.kind) is Const and inspect.isroutine(value.kind.value)
    return not value.kind.width and value.is_constant and not is_function


def _fold(function: Any, replacement: Any, arguments: Sequence[Value], named: Named) -> Value:
    """Call a pure function now, for each combination of the constants that it may be given."""

    def for_constants(*known: Value) -> Value:
        values = [value.constant for value in known]
        by_name = dict(zip(named, values[len(arguments) :], strict=True))
        result = folded(function, *values[: len(arguments)], **by_name)
        if type(result) is np.ndarray and replacement:  # each call must make a new one
            return _replace(replacement, function, arguments, named)
        return literal(result)

    return split_all([*arguments, *named.values()], for_constants)


def _replace(replacement: Any, function: Any, arguments: Sequence[Value], named: Named) -> Value:
    """Translate a call of the primitive or the idiom that stands for a function."""
    given = [*arguments, *named.values()]
    mixed = [at for at, value in enumerate(given) if type(value.kind) is Either]
    if type(replacement) is Primitive:
        mixed = [at for at in mixed if at not in replacement.whole]
    else:  # so that NumPy's idioms meet one sort of array at a time
        mixed = [at for at in mixed if replacement.splits and _may_be_array(given[at])]

    def for_families(*known: Value) -> Value | None:
        values = [known[mixed.index(at)] if at in mixed else x for at, x in enumerate(given)]
        by_name = dict(zip(named, values[len(arguments) :], strict=True))
        if type(replacement) is Primitive:
            return _write(replacement.write, function, values[: len(arguments)], by_name)
        return _enter(const(replacement), values[: len(arguments)], by_name, function)

    return split_all([given[at] for at in mixed], for_families)


def _write(
    write: Callable[..., Value | None], function: Any, arguments: Sequence[Value], named: Named
) -> Value | None:
    try:
        return write(*arguments, **named)
    except TypeError:  # binding first would be clearer, but is slow
        try:
            inspect.signature(write).bind(*arguments, **named)
        except TypeError:
            _refuse_arguments(function, named)
        raise


def _may_be_array(value: Value) -> bool:
    return any(option.cls is np.ndarray for option in options_of(value.kind))


def _refuse_arguments(function: Any, named: Named) -> NoReturn:
    which = ", ".join(f"{name}=" for name in named) or "so many arguments"
    raise UntranslatableError(f"it calls {function.__name__} with {which}", "Write it without")


def _construct(cls: Any, arguments: Sequence[Value], named: Named) -> Value:
    if issubclass(cls, enum.Enum) and len(arguments) == 1:
        return _member(cls, arguments[0])
    if is_named_tuple(cls):
        return _named_tuple(cls, arguments, named)
    is_usual = cls.__new__ in (object.__new__, types.SimpleNamespace.__new__)
    has_hooks = hasattr(cls, "__del__") or inspect.isfunction(type(cls).__call__)
    if cls in GENERATORS or has_hooks or not (is_usual and world().is_plain(cls)):
        refuse("makes", cls)
    made = new_object(cls)
    if cls is types.SimpleNamespace and not arguments:
        for name, value in named.items():
            store_field(made, name, value)
    elif cls.__init__ is not object.__init__:
        call(method_of(cls, "__init__"), [made, *arguments], named)
    return made


def _named_tuple(cls: Any, arguments: Sequence[Value], named: Named) -> Value:
    rest = cls._fields[len(arguments) :]
    defaults = dict(zip(cls._fields[::-1], (cls.__new__.__defaults__ or ())[::-1], strict=False))
    given = {name: _default(defaults[name]) for name in rest if name in defaults} | dict(named)
    if len(arguments) > len(cls._fields) or given.keys() != set(rest):
        fail(TypeError)
    return record(cls, [*arguments, *(given[name] for name in rest)])


def _member(cls: Any, value: Value) -> Value:
    """The member of an enum that has a value."""
    if value.is_constant and not world().is_own(cls._missing_.__func__):
        return const(folded(cls, value.constant))
    found = Label()

    def search() -> None:
        for member in cls:
            if not is_literal(member.value):
                refuse("looks up a value in", cls)
            is_it = keys_equal(value, const(member.value)) | keys_equal(value, const(member))
            branch(is_it, functools.partial(found.jump, const(member)))
        has_fallback = cls._missing_.__func__ is not vars(enum.Enum)["_missing_"].__func__
        fail("a value is no plain member of its enum" if has_fallback else ValueError)

    found.follow(search)
    return found.land()


def method_of(cls: type, name: str) -> Value:
    """A class's function of this name. One that `dataclass` has made is written anew."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    function = vars(owner)[name]
    if dataclasses.is_dataclass(owner) and is_generated(function):
        return record(Function, [], (owner, name)) if name in WRITTEN else refuse("calls", function)
    return lifted(function)


def _frame_for(callee: Value) -> tuple[Frame, Defaults]:
    if callee.cls is Function and isinstance(callee.kind.detail[1], str):
        node, namespace = dataclass_method(*callee.kind.detail)
        return Frame(node, namespace=namespace), lambda *_: const(...)
    if callee.cls is Function:
        return Frame(*callee.kind.detail), lambda _, at: callee.fields[at]
    function = callee.cls.function if type(callee.kind) is Site else callee.constant
    if not world().is_own(function):
        refuse("calls", function)
    frame = Frame(definition_of(function), function=function)
    if type(callee.kind) is Site:
        return frame, lambda name, _: load_field(callee, name)
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return frame, lambda _, at: _default(defaults[at])


def _default(value: Any) -> Value:
    return const(value) if is_literal(value) else lifted(value)


def _bound(
    frame: Frame, default: Defaults, arguments: Sequence[Value], named: Named
) -> dict[str, Value] | None:
    """The variables with which a function starts, or None if the arguments do not fit."""
    own, left = frame.node.args, dict(named)
    positional = [parameter.arg for parameter in (*own.posonlyargs, *own.args)]
    found = dict(zip(positional, arguments, strict=False))
    if left.keys() & positional[len(own.posonlyargs) : len(arguments)]:
        return None
    if own.vararg:
        found[own.vararg.arg] = record(tuple, arguments[len(positional) :])
    elif len(arguments) > len(positional):
        return None
    optional = positional[len(positional) - len(own.defaults) :]
    optional += [x.arg for x, value in zip(own.kwonlyargs, own.kw_defaults, strict=True) if value]
    for name in (*positional[len(arguments) :], *(parameter.arg for parameter in own.kwonlyargs)):
        if name in left and name not in positional[: len(own.posonlyargs)]:
            found[name] = left.pop(name)
        elif name in optional:
            found[name] = default(name, optional.index(name))
        else:
            return None
    if own.kwarg:
        entries = [(const(name), value) for name, value in left.items()]
        found[own.kwarg.arg] = table_of(dict, entries, frame.node)
    return found if own.kwarg or not left else None


def _enter(callee: Value, arguments: Sequence[Value], named: Named, replaced: Any = None) -> Value:
    """Inline a function. `replaced` is the one that it stands for, if it is an idiom."""
    frame, default = _frame_for(callee)
    if (variables := _bound(frame, default, arguments, named)) is None:
        if replaced:
            _refuse_arguments(replaced, named)
        fail(TypeError)
    if type(callee.kind) is Site:
        variables[CLOSURE] = callee
    if frame.scope.is_generator:
        return record(Generator, list(variables.values()), (frame, tuple(variables)))
    return run(frame, variables) if frame.is_idiom else inline_or_call(frame, variables, run)


def run(frame: Frame, variables: dict[str, Value], body: Any = None) -> Value:
    """Translate a frame's function, or else the node `body`, from these variables on."""

    def inlined() -> Value | None:
        code.path, code.depth = frame.key, code.depth + 1
        if code.depth > _DEEPEST:
            raise UntranslatableError(
                "a generator calls itself, or calls nest too deeply", "Write it as a loop"
            )
        code.variables = {**code.variables, frame.key: variables}
        if body or isinstance(frame.node, ast.Lambda):
            return evaluate(body or frame.node.body, frame)
        execute(frame.node.body, frame)
        return NONE

    if (kept := (frame.key, "is kept")) in code.facts.remembered:
        frame.retire_closures()
    frame.exit.follow(inlined)
    result = frame.exit.land()
    if result.kind.is_transient:  # a function or a generator, which may need the variables
        code.facts.remembered[kept] = True
    else:
        code.variables = {key: x for key, x in code.variables.items() if key != frame.key}
    return result
