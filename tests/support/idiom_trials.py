"""Runs many one-line cases in one translated function, and each of them in Python too.

A case is an expression, perhaps after statements and semicolons. It reads the names of `inputs()`,
whose values the translation cannot know. If it ends in `# ValueError`, it must raise that.
"""

import ast
import collections
import copy
import dataclasses
import functools
import linecache
import operator
import pickle
import random
import re
import types
import warnings

import numpy as np

from yimpala.actors.envs.translation.machine.code import UntranslatableError
from yimpala.actors.envs.translation.machine.linking import compiled_object
from yimpala.actors.envs.translation.program import Program
from yimpala.actors.envs.translation.state.world import World

_IMPORTS = """
import bisect, copy, dataclasses, functools, heapq, itertools, math, operator, random, statistics
from collections import Counter, OrderedDict, defaultdict, deque
import numpy as np
from idiom_trials import Job, Point
"""
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Job:
    due: int
    size: float = 1.0


@functools.cache
def inputs():
    """The values that cases read, by name. Each case has copies of its own."""
    rng = np.random.default_rng(0)
    return {
        **{"n": 3, "k": -7, "zero": 0, "x": 0.3, "y": -2.5, "yes": True, "no": False},
        **{"nan": float("nan"), "inf": float("inf"), "minus0": -0.0, "big": 2**62},
        **{"b": np.True_, "i8": np.int8(-100), "u8": np.uint8(200), "i64": np.int64(5)},
        **{"f32": np.float32(1.7), "f64": np.float64(-0.7)},
        "bs": np.array([True, False, True, True, False]),
        "i8s": np.array([-128, 127, 0, 5, -3], np.int8),
        "u8s": np.array([255, 1, 0, 5, 130], np.uint8),
        "ints": np.array([3, 0, 4, 1, 3]),
        "f32s": rng.normal(size=5).astype(np.float32),
        "v": rng.normal(size=5),
        "w": rng.random(5),
        "odd": np.array([0.0, np.nan, -0.0, np.inf, -1.5]),
        "long": rng.normal(size=150) * 10.0 ** rng.integers(-3, 3, 150),
        "grid": rng.integers(0, 4, (3, 4)),
        "m": rng.normal(size=(3, 3)),
        "wide": rng.normal(size=(9, 11)) * 10.0 ** rng.integers(-3, 3, (9, 11)),
        "cube": rng.normal(size=(2, 3, 9)).astype(np.float32),
        "chars": np.array([["S", "F"], ["H", "G"]]),
        "items": [4, 1, 3, 1, 5],
        "floats": [0.1, 0.7, 0.2, 1e16, -1e16, 0.3],
        "pairs": [(2, 1), (0, 5), (2, 0)],
        "rows": [[1, 2, 3], [4, 5, 6]],
        "words": ["up", "down", "left"],
        "queue": collections.deque([1, 2, 3], maxlen=4),
        "prices": {"tea": 2.5, "jam": 1.0, "egg": 2.5},
        "table": {3: 1, 1: 4, 8: 2},
        "members": {1, 3, 9},
        "point": Point(1, 2.5),
        "jobs": [Job(3, 0.5), Job(1, 2.0), Job(3, 1.5)],
        "double": functools.partial(operator.mul, 2),
        "rng": np.random.default_rng(1),
        "legacy": np.random.RandomState(2),
        "python": random.Random(3),
    }


def _names_in(case):
    return [name for name in inputs() if name in re.findall(r"(?<![.\w])\w+", case)]


def _definition(case, at):
    """A case as a function, on one line so that a refusal's line names it."""
    *statements, last = ast.parse(case).body
    # A number that is assigned is no longer taken for a constant.
    lines = [f"{name} = s.{name} = s.{name}" for name in _names_in(case)]
    body = "; ".join([*lines, *map(ast.unparse, statements), f"s.result = {ast.unparse(last)}"])
    error = case.partition("  # ")[2]
    return f"def case_{at}(s):\n try: {body}\n except {error or '()'}: s.result = {error!r}\n"


def described(value):
    """A value as plain data that is equal only for the same classes and bits."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype.str, value.shape, repr(value.tolist())
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        state = value.bit_generator.state if hasattr(value, "bit_generator") else value
        return hash(pickle.dumps(state))
    if isinstance(value, dict):
        return type(value).__name__, described(list(value.items()))
    if isinstance(value, set | frozenset):
        return type(value).__name__, sorted(map(repr, value))
    if isinstance(value, list | tuple | collections.deque):
        return type(value).__name__, getattr(value, "maxlen", None), *map(described, value)
    if isinstance(value, types.SimpleNamespace | Job):
        return type(value).__name__, described(sorted(vars(value).items()))
    return "" if callable(value) else repr(value)


def _seed_globals():
    random.seed(4)
    np.random.seed(5)  # noqa: NPY002


class Trial:
    """Some cases, with the function that runs them all."""

    def __init__(self, cases):
        self.cases = cases
        calls = "".join(f" case_{at}(s.subject_{at})\n" for at in range(len(cases)))
        definitions = "".join(_definition(case, at) for at, case in enumerate(cases))
        source, file = f"{definitions}def run(s, count):\n{calls}{_IMPORTS}", f"cases {id(self)}"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        self._namespace = {"__name__": "cases"}
        exec(compile(source, file, "exec"), self._namespace)

    def _explained(self, error):
        """A refusal or a trap, with a note of the case that it points to."""
        if error.place and (at := (error.place.line - 1) // 3) < len(self.cases):
            error.add_note(self.cases[at])
        return error

    def _subject(self):
        own = ({x: copy.deepcopy(inputs()[x]) for x in _names_in(case)} for case in self.cases)
        return types.SimpleNamespace(
            **{f"subject_{at}": types.SimpleNamespace(**given) for at, given in enumerate(own)}
        )

    def translate(self):
        """Translate the function, or raise the refusal."""
        self._ours = self._subject()
        self._program = Program(self._namespace["run"], self._ours, World(()))
        try:
            self._program.translate()
        except UntranslatableError as error:
            raise self._explained(error) from None

    def in_python(self):
        """Each case's inputs and result, after Python has run it."""
        _seed_globals()
        with warnings.catch_warnings(action="ignore"):
            self._namespace["run"](subject := self._subject(), 1)
        return list(vars(subject).values())

    def _in_translation(self):
        _seed_globals()
        program = self._program
        image = program.image()
        program.link(compiled_object(program.text))
        program.load(image)
        with warnings.catch_warnings(action="ignore"):
            if trap := program.run(program.memory.address, 1):
                raise self._explained(program.trap(trap))
        program.memory.restore()
        return list(vars(self._ours).values())

    def differences(self):
        """For each case that differs: what the translation leaves, and what Python does."""
        both = zip(self.cases, self._in_translation(), self.in_python(), strict=True)
        return {case: (a, b) for case, a, b in both if described(a) != described(b)}
