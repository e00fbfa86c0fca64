"""An environment's arguments in TOML and JSON, which have no tuples."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np

_TUPLE = "__tuple__"
_SCALARS = (bool, int, float, str, datetime.date, datetime.time, datetime.datetime)


def storable(value: Any) -> Any:
    """A copy of a value that a file can hold unchanged. Raises ValueError if there is none."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if type(value) in (list, tuple):
        return type(value)(map(storable, value))
    is_table = isinstance(value, Mapping) and not hasattr(value, "__missing__")
    if is_table and all(type(key) is str and key != _TUPLE for key in value):
        return {key: storable(part) for key, part in value.items()}
    if type(value) not in _SCALARS:  # an enum, a named tuple or a defaultdict would lose its class
        raise ValueError(
            f"{value!r:.60} cannot be stored with the run. Only numbers, text, true, false, lists, "
            "tuples and dicts with text keys can: give others in a function that makes the "
            "environment"
        )
    return value


def tagged(value: Any) -> Any:
    """The value for a file: each tuple becomes a table with the one key `__tuple__`."""
    if isinstance(value, Mapping):
        return {key: tagged(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(tagged, value))
        return {_TUPLE: items} if isinstance(value, tuple) else items
    return value


def untagged(value: Any) -> Any:
    """Undo `tagged`: each table with the one key `__tuple__` becomes a tuple again."""
    if isinstance(value, dict):
        if value.keys() == {_TUPLE} and isinstance(value[_TUPLE], list):
            return tuple(map(untagged, value[_TUPLE]))
        return {key: untagged(part) for key, part in value.items()}
    return list(map(untagged, value)) if isinstance(value, list) else value
