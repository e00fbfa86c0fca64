"""Copies of objects: the modules `copy` and `dataclasses`."""

import copy
import dataclasses
import enum
import types
from collections import deque
from typing import Any

import numpy as np

from ...operations.fields import (
    address,
    attribute_names,
    copy_object,
    is_plain_object,
    own_attribute,
)
from ...operations.outside import at_once
from ...operations.registry import idiom
from ...operations.tables import keywords
from ...syntax.builtins import (
    leave_to_python,
    unordered,
    untranslatable,
)

_CONTAINERS = np.ndarray, list, dict, set, deque
_UNCHANGING = (
    *(int, float, np.generic, str, bytes, frozenset, range, type, enum.Enum),
    *(types.NoneType, types.EllipsisType, types.FunctionType),
)
_HOOKS = "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__deepcopy__"


def _has_hook(cls: type) -> bool:
    """Whether a class says itself how its objects are to be taken apart."""
    own = [base for base in cls.__mro__ if base not in (object, types.SimpleNamespace)]
    return any(name in vars(base) for base in own for name in _HOOKS)


def _copy_of_object(thing: Any) -> Any:
    if not is_plain_object(thing):
        untranslatable("it copies a generator or an object of a library's", "Copy only the state")
    if at_once(_has_hook, type(thing)):
        untranslatable("it copies an object whose class says how", "Call the class instead")
    return copy_object(thing)


@idiom(copy.copy)
def _copy(x: Any) -> Any:
    if isinstance(x, _CONTAINERS):
        return np.array(x) if isinstance(x, np.ndarray) else x.copy()
    if isinstance(x, (*_UNCHANGING, tuple)):
        return x
    return x.__copy__() if hasattr(x, "__copy__") else _copy_of_object(x)


@idiom(copy.deepcopy, splits=False)
def _deepcopy(x: Any) -> Any:
    return _deep(x, set())


def _deep(thing: Any, seen: Any) -> Any:
    """A deep copy. `seen` has the addresses of all that has been copied so far."""
    if isinstance(thing, _UNCHANGING):
        return thing
    if isinstance(thing, tuple):
        items = tuple(_deep(item, seen) for item in thing)
        return items if type(thing) is tuple else type(thing)(*items)
    made: Any = copy.copy(thing) if isinstance(thing, _CONTAINERS) else _copy_of_object(thing)
    if address(thing) in seen:
        leave_to_python("a deep copy holds the same object twice")
    seen.add(address(thing))
    if isinstance(thing, dict):
        for key, value in thing.items():
            made[_unchanged(key)] = _deep(value, seen)
    elif isinstance(thing, list | deque):
        for at in range(len(thing)):
            made[at] = _deep(thing[at], seen)
    elif isinstance(thing, set):
        for key in unordered(thing):
            _unchanged(key)
    elif not isinstance(thing, np.ndarray):
        for name in attribute_names(thing):
            if (value := own_attribute(thing, name, ...)) is not ...:
                object.__setattr__(made, name, _deep(value, seen))
    return made


def _unchanged(key: Any) -> Any:
    if is_plain_object(key):
        untranslatable("it makes a deep copy of objects that are keys", "Use numbers or tuples")
    return key


def _field_names(cls: type, only_arguments: bool) -> tuple[str, ...]:
    return tuple(x.name for x in dataclasses.fields(cls) if x.init or not only_arguments)


@idiom(dataclasses.replace)
def _replace(obj: Any, /, **changes: Any) -> Any:
    names = at_once(_field_names, type(obj), True)
    if sum(name in changes for name in names) != len(changes):
        leave_to_python("a field that does not exist is replaced")
    values = tuple(changes[name] if name in changes else getattr(obj, name) for name in names)
    return type(obj)(**keywords(names, values))


def _as_data(value: Any) -> Any:
    if is_plain_object(value) or isinstance(value, list | dict):
        untranslatable("it turns a nested dataclass into a tuple or a dict", "Name the fields")
    return copy.deepcopy(value)


@idiom(dataclasses.astuple)
def _astuple(obj: Any) -> Any:
    return tuple(_as_data(getattr(obj, x)) for x in at_once(_field_names, type(obj), False))


@idiom(dataclasses.asdict)
def _asdict(obj: Any) -> Any:
    return keywords(at_once(_field_names, type(obj), False), dataclasses.astuple(obj))
