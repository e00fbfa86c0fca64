"""Writes the methods that `dataclass` makes, whose source Python does not keep."""

import ast
import dataclasses
import functools
from typing import Any

from ..machine.code import UntranslatableError

_SIGNS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}
WRITTEN = frozenset({"__init__", *_SIGNS})


def _default_of(field: Any, names: dict[str, Any]) -> str | None:
    """The expression of a field's default, if it has one. What it needs is added to `names`."""
    name = f"_default_of_{field.name}"
    if field.default_factory is not dataclasses.MISSING:
        names[name] = field.default_factory
        return f"{name}()"
    names[name] = field.default
    return None if field.default is dataclasses.MISSING else name


def _initializer(cls: Any, names: dict[str, Any]) -> str:
    fields, positional, named, lines = dataclasses.fields(cls), ["_self"], list[str](), []
    for field in fields:
        value = default = _default_of(field, names)
        if field.init:
            parameter = f"{field.name}=..." if default else field.name
            (named if field.kw_only else positional).append(parameter)
            value = f"{default} if {field.name} is ... else {field.name}" if default else field.name
        if value:
            lines.append(f"_set(_self, '{field.name}', {value})")
    code = cls.__init__.__code__
    if code.co_argcount + code.co_kwonlyargcount != len(positional) + len(named):
        raise UntranslatableError(f"it makes a {cls.__name__}, which has an InitVar", "Use a field")
    names["_set"] = object.__setattr__ if cls.__dataclass_params__.frozen else setattr
    lines.append("_self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    parameters = [*positional, "*", *named] if named else positional
    return f"def __init__({', '.join(parameters)}): {'; '.join(lines)}"


def _comparison(cls: Any, name: str) -> str:
    compared = [field.name for field in dataclasses.fields(cls) if field.compare]
    ours, theirs = ("".join(f"{who}.{field}, " for field in compared) for who in "ab")
    result = f"({ours}) {_SIGNS[name]} ({theirs})"
    return f"def {name}(a, b): return {result} if type(a) is type(b) else NotImplemented"


@functools.lru_cache(maxsize=256)
def dataclass_method(cls: Any, name: str) -> tuple[ast.stmt, dict[str, Any]]:
    """The tree of a method that is among `WRITTEN`, and its globals. Each default is `...`."""
    names: dict[str, Any] = {"__name__": __name__}
    text = _initializer(cls, names) if name == "__init__" else _comparison(cls, name)
    return ast.parse(text).body[0], names
