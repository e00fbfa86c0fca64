"""Limits the code that a stored file can make yimpala run, since it may come from anyone."""

import contextlib
import inspect
import ipaddress
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import msgspec
from gymnasium.envs.registration import EnvSpec

from ...actors.envs.factory import (
    find_source,
    find_wrapper,
    is_game,
    is_stock_wrapper,
    parse_wrapper,
)
from ...core.errors import InputError
from ...core.imports import locations, search_current_folder
from ...replay.roles import EnvCall
from ..options.config import ARGUMENTS
from .kinds import holds_run

_WRAPPERS = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)
_ENVIRONMENTS = (gymnasium.Env, gymnasium.vector.VectorEnv)
_OUTPUT_WORDS = {"log", "logs", "logdir", "logfile", "out", "outdir", "outfile", "output", "save"}
_OUTPUT_WORDS |= {"dump", "export", "record", "results", "video", "write"}
_PLACE_WORDS = {"dir", "directory", "file", "filename", "folder", "path"}
_PLACE_WORDS |= {"logdir", "logfile", "outdir", "outfile"}
_UNSAFE_VERBS = {"save", "dump", "export", "write", "delete", "remove", "unlink", "wipe", "erase"}
_UNSAFE_VERBS |= {"exec", "execute", "system", "shell", "command", "import", "recording"}
_CODE = ("*.py", "*.pyc", "*.so", "*/__init__.py", "*/__init__.pyc")


class _RefusedError(Exception):
    """A stored file may not do this. The message completes "FILE would ..."."""


def check_stored(origin: object, stored: Mapping[str, Any], given: Mapping[str, Any] = {}) -> None:
    """Refuse a stored option that could run more than an environment, unless it is `given` anew.

    It may construct Gymnasium's kinds of environments and wrappers, and PyTorch's of models,
    from modules that are installed or in the user's project.
    """
    options = _still_stored(stored, given)
    with _refusing(origin):
        _check_working_folder()
        search_current_folder()
        if env := options.get("env"):
            _check_env(env)
        for name in ARGUMENTS:
            _check_arguments(options.get(name) or {})
        for text in options.get("wrappers") or ():
            _check_wrapper(text)
        if ":" in (model := options.get("model") or ""):  # its class is checked before it is made
            _check_module(model.partition(":")[0], model)
        if address := options.get("address"):
            _check_address(address)


def check_calls(origin: object, calls: Iterable[EnvCall]) -> None:
    """Refuse stored calls of `call_envs` that could do more than change a setting."""
    with _refusing(origin):
        for method, arguments in dict.fromkeys((call.method, call.arguments) for call in calls):
            _check_call(method, arguments)


@contextlib.contextmanager
def _refusing(origin: object) -> Iterator[None]:
    """Turn a `_RefusedError` into an InputError that names the file and the remedy."""
    try:
        yield
    except _RefusedError as refusal:
        raise InputError(
            f"{origin} would {refusal}. If you trust it, give --trust, or trust=True in Python."
        ) from None


def _still_stored(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored options and environment arguments that the user has not replaced."""
    left = {name: value for name, value in stored.items() if name not in given}
    for name in stored.keys() & given.keys() & set(ARGUMENTS):
        own = given[name] if isinstance(given[name], Mapping) else {}
        left[name] = {key: value for key, value in stored[name].items() if key not in own}
    return left


def is_in_run(path: Path) -> bool:
    """Whether a path is, or lies in, the folder of a run, a bench or a search."""
    return any(map(holds_run, (path.resolve(), *path.resolve().parents, *path.absolute().parents)))


def _check_working_folder() -> None:
    """Refuse a working folder in a run that holds code: each child process might import it."""
    here = Path.cwd()
    if is_in_run(here) and (file := next((f for kind in _CODE for f in here.glob(kind)), None)):
        raise _RefusedError(
            f"let Python import {file.relative_to(here)}, since the working folder lies in a run"
        )


def _check_module(name: str, wanted: str) -> None:
    """Refuse to import the standard library, a `__main__`, or a module in a run's folder."""
    name = name.removesuffix(".py")
    top, *rest = name.split(".")
    if "__main__" in rest or (top in sys.stdlib_module_names and top != "__main__"):
        raise _RefusedError(f"run {wanted}, which is no environment, wrapper or model")
    if name not in sys.modules and (inside := next(filter(is_in_run, locations(name)), None)):
        raise _RefusedError(f"import {inside} for {wanted}, which lies in a run's folder")


def _check_env(name: str) -> None:
    """Refuse an environment that is not a registered id, an environment's class or a game."""
    if module := name.rpartition(":")[0]:
        _check_module(module, name)
    source = find_source(name)
    if not (isinstance(source, EnvSpec) or _is_subclass(source, _ENVIRONMENTS) or _is_game(source)):
        raise _RefusedError(f"call {name}, which is no registered id or class of gymnasium.Env")


def _is_game(source: Any) -> bool:
    """Whether a source is a PettingZoo class, or a function that makes one of its own games."""
    home = str(getattr(source, "__module__", "")).partition(".")[0]
    makers = ("env", "parallel_env", "par_fn", "make")
    named = home in ("pettingzoo", "mpe2") and getattr(source, "__name__", "") in makers
    return named or (inspect.isclass(source) and is_game(source))


def _check_wrapper(text: str) -> None:
    """Refuse a wrapper that is no wrapper's class, or that may write files."""
    name, args, kwargs = parse_wrapper(text)
    if "." in name or ":" in name:
        _check_module(name.partition(":")[0], text)  # without a colon, any part may be a module
    wrapper = find_wrapper(name)
    if not (_is_subclass(wrapper, _WRAPPERS) or _is_game(wrapper) or is_stock_wrapper(wrapper)):
        raise _RefusedError(f"call {text}, which is no class of gymnasium.Wrapper")
    parameters = list(inspect.signature(wrapper).parameters.values())[1:]
    given = {p.name: p.default for p in parameters}
    given |= {p.name: value for p, value in zip(parameters, args, strict=False)} | kwargs
    places = (_words(key) & (_PLACE_WORDS | _OUTPUT_WORDS) for key in given if _texts(given[key]))
    records_video = any("RecordVideo" in base.__name__ for base in getattr(wrapper, "__mro__", ()))
    if records_video or any(places) or any(map(_looks_like_a_path, _texts([args, kwargs]))):
        raise _RefusedError(f"construct {text}, which may write files")


def _check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse an argument that tells an environment where to write. Where to read is allowed."""
    for key, value in arguments.items():
        if isinstance(value, Mapping):
            _check_arguments(value)
        words, texts = _words(key), _texts(value)
        is_place = words & _PLACE_WORDS or any(map(_looks_like_a_path, texts))
        if texts and is_place and words & _OUTPUT_WORDS:
            raise _RefusedError(f"pass {key}={value!r:.200}, where files may be written")


def _check_call(method: str, packed: bytes) -> None:
    """Refuse a stored call unless it passes numbers and plain words to a harmless public method."""
    try:
        arguments = msgspec.msgpack.decode(packed, type=tuple[list[Any], dict[str, Any]])
    except (ValueError, RecursionError):
        raise _RefusedError(f"call {method} with arguments that cannot be read") from None
    (args, kwargs), name = arguments, method
    if method == "set_wrapper_attr" and args:  # its first argument is an attribute's name
        name, args = str(args[0]), args[1:]
    texts, keys = _texts([args, kwargs]), list(_keys([args, kwargs]))
    words = {word for text in (name, *texts, *keys) for word in _words(text)}
    # A word may name a file, and a key may be taken for one too.
    is_plain = all(re.fullmatch(r"[\w -]*", x) for x in (*texts, *keys))
    is_plain &= not any(map(os.path.lexists, texts))
    may_be_place = texts and words & (_PLACE_WORDS | _OUTPUT_WORDS)
    if method.startswith("_") or _words(method) & _UNSAFE_VERBS or may_be_place or not is_plain:
        shown = ", ".join([*map(repr, arguments[0]), *(f"{k}={x!r}" for k, x in kwargs.items())])
        raise _RefusedError(f"call {method}({shown:.200}) on each environment, from its checkpoint")


def _keys(value: Any) -> Iterator[str]:
    """All the text keys in a nested value."""
    if isinstance(value, Mapping):
        yield from (key for key in value if isinstance(key, str))
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _keys(part)


def _check_address(address: str) -> None:
    """Refuse a cluster on another machine, since it can have the driver run whatever it sends."""
    host = address.rpartition("://")[2].rpartition(":")[0].strip("[]")
    try:
        local = address == "auto" or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    if not local:
        raise _RefusedError(f"connect to the cluster at {address}, which --address did not name")


def _is_subclass(thing: Any, bases: tuple[type, ...]) -> bool:
    return inspect.isclass(thing) and issubclass(thing, bases)


def _words(key: object) -> set[str]:
    """The lower-case words of a name in snake_case or camelCase."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(key))}


def _texts(value: Any) -> list[str]:
    """All the texts, bytes and paths among a nested value's leaves, as text."""
    if isinstance(value, str | bytes | Path):
        return [str(value)]
    if isinstance(value, Mapping):
        value = list(value.values())
    parts = value if isinstance(value, list | tuple | set) else ()
    return [text for part in parts for text in _texts(part)]


def _looks_like_a_path(text: str) -> bool:
    return bool(re.search(r"/|^[.~]|\.[a-zA-Z]\w{0,7}$", text))
