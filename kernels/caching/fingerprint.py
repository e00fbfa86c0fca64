"""A hash of a function and of all that numba would compile into it."""

import dis
import hashlib
import inspect
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core.typing.templates import builtin_registry
from numba.extending import is_jitted

_LIBRARIES = ("builtins", "math", "cmath", "operator", "_operator", "random", "numpy", "numba")
_when_compiled: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


class _UnknownError(Exception):
    """A function uses something whose edits a hash could miss."""


def fingerprint(function: Any) -> str | None:
    """A hash of a function's code, globals, closures and callees. None if it could miss edits."""
    # Any library function may have been given an implementation by an `@overload`.
    overloads = (getattr(kind, "_overload_func", None) for kind in builtin_registry.functions)
    # Those with no module are made by numba itself, from text.
    if any(_package(code) != "numba" for code in overloads if code and code.__module__):
        return None
    try:
        # Loading an entry imports the module in which it was compiled.
        parts = np.__version__, function.__module__, _describe_function(function, ())
    except (_UnknownError, RecursionError, ValueError):  # the last is an empty closure
        return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or type(thing).__module__).partition(".")[0]


def _describe_function(function: Any, callers: tuple[Any, ...]) -> Any:
    """Plain values that stand for a function's code and for all that it reads."""
    if not inspect.isfunction(function):
        raise _UnknownError
    if function in callers:
        return callers.index(function)
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if inspect.iscode(inner)]
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    closure = dict(zip(function.__code__.co_freevars, cells, strict=True))
    used = tuple(value for code in codes for value in _reads(code, function.__globals__, closure))
    defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
    bodies = [
        (
            code.co_code,
            code.co_names,
            code.co_varnames,
            code.co_argcount,
            code.co_exceptiontable,
            [c for c in code.co_consts if not inspect.iscode(c)],
        )
        for code in codes
    ]
    return bodies, _describe_value((used, defaults), (*callers, function))


def _reads(
    code: types.CodeType, globals_: dict[str, Any], closure: dict[str, Any]
) -> Iterator[Any]:
    """The names and values that code reads from outside. For a user's module, the attribute's."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for number, step in enumerate(steps):
        scope = {"LOAD_GLOBAL": globals_, "LOAD_DEREF": closure}.get(step.opname, {})
        if scope and step.argval in scope:
            value = scope[step.argval]
            for following in steps[number + 1 :]:
                if not _is_users_module(value) or following.opname not in (
                    "LOAD_ATTR",
                    "LOAD_METHOD",
                ):
                    break
                value = getattr(value, following.argval, value)
            yield step.argval, value


def _is_users_module(value: Any) -> bool:
    return inspect.ismodule(value) and value.__name__.partition(".")[0] not in _LIBRARIES


def _describe_value(value: Any, callers: tuple[Any, ...]) -> Any:
    """Plain values that stand for a global, a default or a closure's content."""
    if type(value) in (type(None), bool, int, float, complex, str, bytes):
        return value
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return getattr(value, "_fields", ()), [_describe_value(item, callers) for item in value]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return (
            repr(value.dtype),
            value.shape,
            value.strides,
            hashlib.sha256(value.tobytes()).digest(),
        )
    if inspect.ismodule(value) and not _is_users_module(value):
        return value.__name__
    # A callee with a cache of its own may be stale, which is no thing to keep.
    if is_jitted(value) and value.stats.cache_path is None:
        options = sorted(value.targetoptions.items()), sorted(value.locals.items())
        now = repr((options, _describe_function(value.py_func, callers)))
        # Once compiled, it keeps the globals that it had then.
        if value.overloads and _when_compiled.get(value) != now:
            raise _UnknownError
        _when_compiled[value] = now
        return now
    home = sys.modules.get(getattr(value, "__module__", None) or "numpy")
    name = getattr(value, "__name__", "")
    if _package(value) in _LIBRARIES and getattr(home, name, None) is value:
        return _package(value), name
    raise _UnknownError
