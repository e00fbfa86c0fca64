"""Reads booleans among an environment's arguments, which users type as words."""

import contextlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import pydantic
from gymnasium.envs.registration import EnvSpec

from ...actors.envs.factory import maker_of
from ...core.errors import InputError

_BOOLEAN = pydantic.TypeAdapter(bool)
_NO_TYPE = {"None", "NoneType", "Optional", "Union", "typing", "class"}


class Word(str):
    """`true` or `false` from the command line: a boolean, unless it is annotated as text."""


def with_booleans(source: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Read words such as no and FALSE as booleans, where the parameter is one and only there."""
    if not any(isinstance(value, str) for value in arguments.values()):
        return dict(arguments)
    parameters = _parameters(source)
    return {name: _value(name, value, parameters.get(name)) for name, value in arguments.items()}


def _value(name: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    """An argument's value: a boolean if its parameter or a typed `Word` calls for one."""
    if not isinstance(value, str):
        return value
    default, annotation = (parameter.default, parameter.annotation) if parameter else (None, "")
    kinds = set(re.findall(r"\w+", str(annotation))) - _NO_TYPE
    if isinstance(default, bool) or kinds == {"bool"}:
        try:
            return _BOOLEAN.validate_python(str(value))
        except pydantic.ValidationError:
            if kinds == {"bool"}:
                raise InputError(f"Bad argument {name}={value}: write true or false.") from None
    return value.lower() == "true" if isinstance(value, Word) and kinds != {"str"} else str(value)


def _parameters(source: Any) -> dict[str, inspect.Parameter]:
    """The parameters of an environment's maker, of its base classes and of `gymnasium.make`."""
    makers, found = [gymnasium.make] if isinstance(source, EnvSpec) else [], dict[str, Any]()
    with contextlib.suppress(Exception):  # making the environment will report it
        maker = maker_of(source)
        makers += [*reversed(getattr(maker, "__mro__", [maker]))]
    for each in makers:
        with contextlib.suppress(TypeError, ValueError):  # it is written in C
            found |= inspect.signature(each).parameters
    for name, value in getattr(source, "kwargs", {}).items():  # as registered
        blank = inspect.Parameter("_", inspect.Parameter.KEYWORD_ONLY)
        if isinstance(value, bool):
            found[name] = found.get(name, blank).replace(default=value)
    return found
