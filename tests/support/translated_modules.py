"""Runs a module's text in Python and by its translation, each on objects of its own.

The two are compared by `snapshot`, which shares no code with the translation.
"""

import collections
import enum
import random
import sys
import textwrap
import types

import numpy as np
from translating import translated


def module_from(path):
    """A fresh module from a file. Each has its own classes and globals."""
    module = sys.modules[path.stem] = types.ModuleType(path.stem)  # where `dataclass` looks
    module.__file__ = str(path)
    try:
        exec(compile(path.read_text(), path, "exec"), vars(module))
    finally:
        del sys.modules[path.stem]
    return module


def _attributes(thing):
    slots = (name for cls in type(thing).__mro__ for name in vars(cls).get("__slots__", ()))
    own = {name: getattr(thing, name) for name in slots if hasattr(thing, name)}
    return sorted((own | getattr(thing, "__dict__", {})).items())


def _plain(thing):
    """What stands for a thing that has no parts to share, or None."""
    if isinstance(thing, enum.Enum | type | types.FunctionType | types.ModuleType):
        return getattr(thing, "__name__", None) or repr(thing)
    if isinstance(thing, int | float | str | bytes | np.generic | range | slice | None):
        return f"{type(thing).__name__} {thing!r}"  # which tells any two floats apart
    if isinstance(thing, np.random.Generator):
        return str(thing.bit_generator.state)
    if isinstance(thing, np.random.RandomState):
        return hash((thing.get_state()[1].tobytes(), *thing.get_state()[2:]))
    return hash(thing.getstate()[1]) if isinstance(thing, random.Random) else None


def snapshot(root):
    """Lines that give each value's path, class and bits, and say which objects are the same one."""
    lines, paths, waiting = [], {}, collections.deque([("", root)])

    def first_path(thing, path):
        return paths.setdefault(id(thing), (path, thing))[0]

    while waiting:
        path, thing = waiting.popleft()
        parts, text = (), type(thing).__name__
        if (plain := _plain(thing)) is not None:
            text = plain
        elif isinstance(thing, np.ndarray):
            owner = thing if thing.base is None else thing.base
            text = f"{thing.dtype} {thing.tolist()} in {first_path(owner, path)}"
        elif not isinstance(thing, tuple | frozenset) and first_path(thing, path) != path:
            text = f"is {first_path(thing, path)}"
        elif isinstance(thing, set | frozenset):
            parts = enumerate(sorted(thing, key=snapshot))
        elif isinstance(thing, dict | list | tuple | collections.deque):
            parts = enumerate(thing.items() if isinstance(thing, dict) else thing)
            text += f" {getattr(thing, 'maxlen', '')}"
        elif isinstance(thing, types.MethodType | types.BuiltinMethodType):
            parts = enumerate(thing.__reduce__()[1:])
        else:
            parts = _attributes(thing)
        lines.append(f"{path}: {text}")
        waiting += ((f"{path[-80:]}.{name}", part) for name, part in parts)
    return lines


def run_translated(function, subject, counts):
    """Call `function(subject, count)` by its translation, and bring the objects up to date."""
    program = translated(function, subject)
    for count in counts:
        if trap := program.run(program.memory.address, count):
            raise program.trap(trap)
        program.memory.tidy()
    program.memory.restore()
    return program


_IMPORTS = """\
import collections, contextlib, dataclasses, enum, functools, itertools, math, random, types, typing
import numpy as np
def start(s): pass
"""


def subject_from(text, folder):
    """A module's `run`, and the subject that its `start` has set up. `s.out` is a list."""
    path = folder / "case.py"
    path.write_text(_IMPORTS + textwrap.dedent(text))
    module, subject = module_from(path), types.SimpleNamespace(out=[])
    module.start(subject)
    return module.run, subject


def assert_same(text, folder, counts=range(6)):
    """Check a module's `run(s, n)` for each count. Python then goes on with both subjects."""
    run_ours, ours = subject_from(text, folder)
    run_theirs, theirs = subject_from(text, folder)
    run_translated(run_ours, ours, counts)
    for count in counts:
        run_theirs(theirs, count)
    assert snapshot(ours) == snapshot(theirs)
    run_ours(ours, 1)
    run_theirs(theirs, 1)
    assert snapshot(ours) == snapshot(theirs)
