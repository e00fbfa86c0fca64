"""A hash of a function and of all that numba would compile into it."""

import hashlib
import inspect
import sys
import types
from typing import Any

import numba
import numpy as np
from numba.core.typing.templates import builtin_registry
from numba.extending import is_jitted

_LIBRARIES = ("builtins", "math", "cmath", "operator", "_operator", "random", "numpy", "numba")


class _UnknownError(Exception):
    """Something whose edits could go unnoticed."""


def fingerprint(function: Any) -> str | None:
    """It changes with the code, globals, closures and callees. None if that cannot be promised."""
    # Any library function may have been given an implementation by an `@overload`.
    overloads = (getattr(kind, "_overload_func", None) for kind in builtin_registry.functions)
    # Those with no module are made by numba itself, from text.
    if any(_package(code) != "numba" for code in overloads if code and code.__module__):
        return None
    try:
        parts = np.__version__, numba.config.BOUNDSCHECK, _function(function, ())
    except (_UnknownError, RecursionError, ValueError):  # the last is an empty closure
        return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or type(thing).__module__).partition(".")[0]


def _function(function: Any, callers: tuple[Any, ...]) -> Any:
    if not inspect.isfunction(function):
        raise _UnknownError
    if function in callers:
        return callers.index(function)
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if inspect.iscode(inner)]
    names = sorted({name for code in codes for name in code.co_names})
    used = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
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
    return bodies, _value((tuple(used), tuple(cells), defaults), names, (*callers, function))


def _value(value: Any, names: list[str], callers: tuple[Any, ...]) -> Any:
    """`names` are those that the code mentions, and so the attributes that it may read."""
    if type(value) in (type(None), bool, int, float, complex, str, bytes):
        return value
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return getattr(value, "_fields", ()), [_value(item, names, callers) for item in value]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return (
            repr(value.dtype),
            value.shape,
            value.strides,
            hashlib.sha256(value.tobytes()).digest(),
        )
    if isinstance(value, types.ModuleType):
        if value.__name__.partition(".")[0] in _LIBRARIES:
            return value.__name__
        found = tuple((name, vars(value)[name]) for name in names if name in vars(value))
        return value.__name__, _value(found, names, callers)
    # A callee with a cache of its own may be stale, which is no thing to keep.
    if is_jitted(value) and value.stats.cache_path is None:
        fixed = [] if value._can_compile else list(map(str, value.nopython_signatures))
        options = sorted(value.targetoptions.items()), sorted(value.locals.items())
        return repr(options), fixed, _function(value.py_func, callers)
    home = sys.modules.get(getattr(value, "__module__", None) or "numpy")
    name = getattr(value, "__name__", "")
    if _package(value) in _LIBRARIES and getattr(home, name, None) is value:
        return _package(value), name
    raise _UnknownError
