"""Calls: of the user's functions, which are inlined, of classes, and of what has a replacement."""

import ast
import dataclasses
import enum
import inspect
import math
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError, code
from ..machine.flow import Label, branch, fail, split, split_all
from ..machine.heap import Transient
from ..machine.kinds import NUMBERS, Const, Either, Record, Site, leaves_in, options_of
from ..machine.values import NONE, Value, const, record
from ..operations.containers import sequence_of
from ..operations.fields import lifted, load_field, new_object
from ..operations.numbers import folded
from ..operations.registry import REPLACEMENTS
from ..operations.tables import keys_equal, table_of
from ..operations.texts import UNREADABLE
from ..operations.ufuncs import apply
from ..state.objects import GENERATORS, Closure, Deferred, Opaque, Primitive, is_constant
from ..state.world import package_of, world
from .frames import CLOSURE, Frame, Function, Generator, evaluate, execute
from .sources import dataclass_method, definition_of

Named = Mapping[str, Value]
NO_NAMES: Named = {}
_DEEPEST = 48
# Called at once if their arguments are constants.
_PURE = {
    *(abs, bool, chr, divmod, float, int, len, max, min, ord, pow, round, str, sum, issubclass),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.can_cast, np.result_type, np.promote_types),
    *(np.prod, *NUMBERS, *filter(callable, vars(math).values()), operator.index),
}
_PURE_CLASSES = (str, bytes, int, float, np.dtype)
_OUTSIDE = "Remove it, or put it behind a setting that is off in training"
_REMEDIES = {
    **dict.fromkeys(("print", "open", "logging", "sys", "io", "_io", "pathlib", "time"), _OUTSIDE),
    "pandas": "Take NumPy arrays from the table in __init__, and index those",
    "default_rng": "Draw from self.np_random, which super().reset(seed=seed) seeds",
    "seed": "Seed only `if seed is not None`, or draw from self.np_random",
}


def refuse(what: str, thing: Any, name: str = "") -> Any:
    """Refuse a thing of a library's, or one of its attributes."""
    owner = getattr(thing, "__objclass__", thing)
    package, words = package_of(owner), getattr(thing, "__qualname__", type(thing).__name__)
    words = f"{words}.{name}" if name else words
    remedy = _REMEDIES.get(words.rpartition(".")[2]) or _REMEDIES.get(package)
    raise UntranslatableError(
        f"it {what} {words if package in ('builtins', '') else f'{package}.{words}'}",
        remedy or "Do that in __init__, or write it with plain Python and common NumPy",
    )


def check_usable(value: Value, name: str = "") -> None:
    """Refuse a value that can only be passed on."""
    if value.cls is Deferred or (value.cls is Opaque and value.kind.detail is str):
        raise UntranslatableError(*UNREADABLE)
    if value.cls is Opaque and value.kind.detail is np.ndarray:
        raise UntranslatableError("it uses an array of objects, long texts or float16", "Use lists")
    if value.cls is Opaque:
        refuse("uses", value.kind.detail, name)


def literal(result: Any) -> Value:
    """What a pure function has given, as a value."""
    if type(result) is list:
        return sequence_of(list, list(map(literal, result)))
    if isinstance(result, tuple):
        return record(type(result), list(map(literal, result)))
    if isinstance(result, slice | range) or is_constant(result):
        return const(result)
    return refuse("makes", type(result))  # type: ignore[no-any-return]


def call(callee: Value, arguments: Sequence[Value], named: Named = NO_NAMES) -> Value:
    """Translate a call."""
    kind = callee.kind
    if type(kind) is Either:
        return split(callee, lambda one: call(one, arguments, named))
    if type(kind) is Const and callable(kind.value) or kind.cls is Primitive:
        return _call_constant(kind.value, arguments, named)
    if kind.cls is types.MethodType:
        function, owner = callee.fields
        return call(function, [owner, *arguments], named)
    if kind.cls is Function or issubclass(kind.cls, Closure):
        return _enter(callee, arguments, named)
    check_usable(callee)
    if type(kind) is Site and callable(method := getattr(kind.cls, "__call__", None)):  # noqa: B004
        return call(lifted(method), [callee, *arguments], named)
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
    if _is_pure(function) and _are_constants(given, may_split=not replacement):

        def fold(*known: Value) -> Value:
            values = [value.constant for value in known]
            by_name = dict(zip(named, values[len(arguments) :], strict=True))
            result = folded(function, *values[: len(arguments)], **by_name)
            return (
                _replace(replacement, function, arguments, named)
                if type(result) is np.ndarray
                else literal(result)
            )

        return split_all(given, fold)
    if replacement:
        return _replace(replacement, function, arguments, named)
    if isinstance(function, np.ufunc) and not named:
        return split_all(arguments, lambda *known: apply(function, *known))
    if isinstance(function, type):
        return _construct(function, arguments, named)
    if type(function) is types.FunctionType and world().is_own(function):
        return _enter(const(function), arguments, named)
    if _is_pure(function):
        for value in given:
            check_usable(value)
    return refuse("calls", function)  # type: ignore[no-any-return]


def _are_constants(values: Sequence[Value], may_split: bool) -> bool:
    return all(
        value.is_constant or (may_split and all(type(x) is Const for x in options_of(value.kind)))
        for value in values
    )


def _replace(replacement: Any, function: Any, arguments: Sequence[Value], named: Named) -> Value:
    given = [*arguments, *named.values()]
    if type(replacement) is Primitive:
        mixed = [at for at in range(len(given)) if at not in replacement.whole]
    else:  # so that NumPy's idioms meet one sort of array at a time
        mixed = [at for at, x in enumerate(given) if _may_be_array(x) and replacement.splits]
    mixed = [at for at in mixed if type(given[at].kind) is Either]

    def run(*known: Value) -> Value | None:
        values = [known[mixed.index(at)] if at in mixed else x for at, x in enumerate(given)]
        by_name = dict(zip(named, values[len(arguments) :], strict=True))
        if type(replacement) is not Primitive:
            return _enter(const(replacement), values[: len(arguments)], by_name, function)
        try:
            return replacement.write(*values[: len(arguments)], **by_name)  # type: ignore[no-any-return]
        except TypeError:
            try:
                inspect.signature(replacement.write).bind(*arguments, **named)
            except TypeError:
                _refuse_arguments(function, named)
            raise

    return split_all([given[at] for at in mixed], run)


def _may_be_array(value: Value) -> bool:
    return any(option.cls is np.ndarray for option in options_of(value.kind))


def _refuse_arguments(function: Any, named: Named) -> None:
    which = ", ".join(f"{name}=" for name in named) or "so many arguments"
    raise UntranslatableError(f"it calls {function.__name__} with {which}", "Write it without")


def _construct(cls: Any, arguments: Sequence[Value], named: Named) -> Value:
    if issubclass(cls, enum.Enum):
        return _member(cls, *arguments)
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and "__new__" in vars(cls):
        given = {**dict(zip(cls._fields, arguments, strict=False)), **named}
        defaults = {name: lifted(x) for name, x in cls._field_defaults.items() if name not in given}
        if len(arguments) + len(named) + len(defaults) != len(cls._fields):
            fail(TypeError)
        return record(
            cls, [(given | defaults).get(name) or fail(TypeError) for name in cls._fields]
        )
    is_usual = cls.__new__ in (object.__new__, types.SimpleNamespace.__new__)
    if cls in GENERATORS or not (is_usual and world().is_plain(cls)) or hasattr(cls, "__del__"):
        refuse("makes", cls)
    made = new_object(cls)
    if cls.__init__ is not object.__init__:
        call(method_of(cls, "__init__"), [made, *arguments], named)
    return made


def _member(cls: Any, value: Value) -> Value:
    found = Label()

    def search() -> None:
        for member in cls:
            is_it = keys_equal(value, const(member.value)) | keys_equal(value, const(member))
            branch(is_it, lambda member=member: found.jump(const(member)))  # type: ignore[misc]
        fail("a value is no plain member of its enum" if issubclass(cls, enum.Flag) else ValueError)

    found.follow(search)
    return found.land()


def method_of(cls: type, name: str) -> Value:
    """A class's function of this name. One that `dataclass` has made is written anew."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    function = vars(owner)[name]
    is_made = dataclasses.is_dataclass(owner) and inspect.isfunction(function)
    if is_made and function.__code__.co_filename == "<string>":
        return record(
            Function,
            [],
            dataclass_method(owner, name) and (owner, name) or refuse("calls", function),
        )
    return lifted(function)


def _frame_for(callee: Value) -> tuple[Frame, Callable[[str, int], Value]]:
    """A frame for a function, and what gives a parameter's default, by its name and place."""
    if callee.cls is Function and isinstance(callee.kind.detail[1], str):
        node, namespace = dataclass_method(*callee.kind.detail)
        return Frame(node, None, namespace), lambda *_: const(...)
    if callee.cls is Function:
        return Frame(*callee.kind.detail), lambda _, at: callee.fields[at]
    if type(callee.kind) is Site:
        if not world().is_own(function := callee.cls.function):
            refuse("calls", function)
        return Frame(definition_of(function), function), lambda name, _: load_field(callee, name)
    function = callee.constant
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return Frame(definition_of(function), function), lambda _, at: _default(defaults[at])


def _default(value: Any) -> Value:
    return const(value) if type(value) is tuple and all(map(is_constant, value)) else lifted(value)


def _bound(frame: Frame, default: Any, arguments: Sequence[Value], named: Named) -> Any:
    """The variables with which a function starts, or None if the arguments do not fit."""
    own, left = frame.node.args, dict(named)
    positional = [parameter.arg for parameter in (*own.posonlyargs, *own.args)]
    found = dict(zip(positional, arguments, strict=False))
    if own.vararg:
        found[own.vararg.arg] = record(tuple, arguments[len(positional) :])
    elif len(arguments) > len(positional):
        return None
    optional = positional[len(positional) - len(own.defaults) :]
    optional += [x.arg for x, value in zip(own.kwonlyargs, own.kw_defaults, strict=True) if value]
    for name in (*positional[len(arguments) :], *(parameter.arg for parameter in own.kwonlyargs)):
        if name not in left and name not in optional:
            return None
        found[name] = left.pop(name) if name in left else default(name, optional.index(name))
    if own.kwarg:
        entries = [(const(name), value) for name, value in left.items()]
        found[own.kwarg.arg] = table_of(dict, entries, frame.node)
    return found if own.kwarg or not left else None


def _enter(callee: Value, arguments: Sequence[Value], named: Named, replaced: Any = None) -> Value:
    frame, default = _frame_for(callee)
    if (variables := _bound(frame, default, arguments, named)) is None:
        if replaced:
            _refuse_arguments(replaced, named)
        fail(TypeError)
    if type(callee.kind) is Site:
        variables[CLOSURE] = callee
    if frame.scope.is_generator:
        return record(Generator, list(variables.values()), (frame, tuple(variables)))
    return run(frame, variables)


def run(frame: Frame, variables: dict[str, Value], body: Callable[[], Any] | None = None) -> Value:
    """Translate a frame's function, or else this `body`, from these variables on."""

    def inlined() -> Value | None:
        code.path, code.depth = frame.key, code.depth + 1
        if code.depth > _DEEPEST:
            raise UntranslatableError("a function calls itself", "Write it as a loop")
        code.variables = {**code.variables, frame.key: variables}
        if body:
            return body()  # type: ignore[no-any-return]
        if isinstance(frame.node, ast.Lambda):
            return evaluate(frame.node.body, frame)
        execute(frame.node.body, frame)
        return NONE

    frame.exit.follow(inlined)
    result = frame.exit.land()
    records = (kind for _, kind in leaves_in(result.kind) if type(kind) is Record)
    if not any(issubclass(kind.cls, Transient) for kind in records):  # which may need its variables
        code.variables = {key: x for key, x in code.variables.items() if key != frame.key}
    return result
