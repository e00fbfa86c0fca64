"""Hashes of the user's code, which tell whether stored results belong to it."""

import ast
import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import inspect
import marshal
import random
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from .behaviour import reachable_code
from .imports import module_spec

_PLAIN = {type(None), bool, int, float, complex, str, bytes}
# Gymnasium writes to the first as it makes an environment, and Python to the second.
_CLASS_STATE = ("metadata", "_abc_impl")


def digest(*parts: Any) -> str:
    """A short hash of plain values. Later formats of `marshal` depend on which are one object."""
    return hashlib.sha256(marshal.dumps(parts, 2)).hexdigest()[:16]


class Identity:
    """Hashes values by all that another process would need to rebuild them.

    What can be imported counts by its name, and by the source of its module if that is the user's.
    All else counts by its code and its contents, closures and globals included.
    """

    def __init__(self) -> None:
        self.modules: dict[str, str] = {}  # the hash of each source that was met
        self._sources: dict[str, bytes] = {}
        self._names: set[str] = set()  # the texts and the names that were met
        self._seen: dict[int, tuple[Any, str]] = {}

    def of(self, value: Any) -> str:
        """The hash of a value."""
        if type(value) in _PLAIN:
            self._names.update([value] if type(value) is str else ())
            return digest(value)
        if id(value) not in self._seen:
            # The name stands for it within a cycle, and if it cannot be looked into.
            self._seen[id(value)] = value, type(value).__qualname__
            with contextlib.suppress(Exception):
                self._seen[id(value)] = value, digest(*self._parts(value))
        return self._seen[id(value)][1]

    def add_module(self, name: str, installed_too: bool = False) -> None:
        """Hash the source of a module of the user's, and of those that it imports."""
        if name in self.modules or not (file := _source_file(name)):
            return
        installed = not _is_users(name)
        if installed and not installed_too:
            return
        package = name if file.stem == "__init__" else name.rpartition(".")[0]
        self._sources[name] = file.read_bytes()
        self.modules[name], imports = _parsed(self._sources[name], package)
        for imported in () if installed else imports:
            self.add_module(imported)

    def behaviour(self) -> str:
        """A hash of the modules' code, as far as the values that were met can reach it."""
        own = {name: source for name, source in self._sources.items() if _is_users(name)}
        installed = sorted(x for x in self.modules.items() if x[0] not in own)
        with contextlib.suppress(SyntaxError, ValueError):  # importing it will say so
            return digest(reachable_code(own, self._names), installed)
        return digest(sorted(self.modules.items()))

    def _parts(self, value: Any) -> list[Any]:
        """The plain values and hashes that stand for a value."""
        if type(value) in (list, tuple):
            self._names.update(part for part in value if type(part) is str)
            return [value] if set(map(type, value)) <= _PLAIN else list(map(self.of, value))
        if type(value) is dict:
            return ["dict", self.of(list(value)), self.of(list(value.values()))]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self.of, value))]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_names, value.co_varnames, self.of(value.co_consts)]
        if inspect.ismodule(value):
            self.add_module(value.__name__)
            return [value.__name__]
        if (inspect.isclass(value) or inspect.isfunction(value)) and _importable(value):
            self.add_module(value.__module__)
            self._names.add(value.__qualname__)
            return [value.__module__, value.__qualname__]
        return [self.of(self._contents(value))]

    def _contents(self, value: Any) -> Any:
        """What an object that cannot be imported is made of."""
        if inspect.isfunction(value):
            return self._function(value)
        if inspect.isclass(value):
            own = {n: x for n, x in vars(value).items() if inspect.isfunction(x) or n[:2] != "__"}
            return value.__bases__, {n: own[n] for n in sorted(own.keys() - _CLASS_STATE)}
        if isinstance(value, gymnasium.Space):  # its generator is no part of the task
            return type(value), {n: x for n, x in vars(value).items() if n != "_np_random"}
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            return type(value)  # its state differs in each process
        for name in ("__wrapped__", "fget"):  # a static, cached or jitted function; a property
            if hasattr(value, name):
                return getattr(value, name)
        if isinstance(value, functools.cached_property):
            return value.func
        if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
            return str(value.dtype), value.detach().cpu().double().numpy()
        reduce = copyreg.dispatch_table.get(type(value))
        pickled = reduce(value) if reduce else value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in pickled]

    def _function(self, function: types.FunctionType) -> Any:
        """A function's code, defaults and closure, and the user's globals that it reads."""
        codes = [function.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
        steps = [step for code in codes for step in dis.get_instructions(code)]
        for step in steps:
            if step.opname == "IMPORT_NAME":
                self.add_module(step.argval)
        # A library's globals hold its caches and registries.
        ours = function.__module__ == "__main__" or _is_users(function.__module__ or "")
        read = sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})
        used = {name: function.__globals__.get(name) for name in read} if ours else {}
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        return function.__code__, function.__defaults__, function.__kwdefaults__, closure, used


def _importable(thing: Any) -> bool:
    if thing.__module__ == "builtins":  # which does not list all its types
        return True
    found: Any = sys.modules.get(thing.__module__) if thing.__module__ != "__main__" else None
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def _is_users(module: str) -> bool:
    file = _source_file(module)
    return file is not None and {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _source_file(name: str) -> Path | None:
    """The file of a module outside Python, Gymnasium and yimpala, found without importing it."""
    top = name.partition(".")[0]
    if top in ("", "__main__", "gymnasium", "yimpala") or top in sys.stdlib_module_names:
        return None
    origin = getattr(sys.modules.get(name), "__file__", None)
    origin = origin or getattr(module_spec(name), "origin", None)
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


@functools.lru_cache(1024)
def _parsed(source: bytes, package: str) -> tuple[str, list[str]]:
    """A source's hash, which ignores comments and layout, and the modules that it may import."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say so
        return digest(source), []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # it is relative, with no package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return digest(ast.dump(tree)), names
