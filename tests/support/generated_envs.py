"""Writes random Gymnasium environments from the constructs that can be translated.

A template's holes are filled with other templates: $i is a small integer, $f a float, $n either,
$b a truth value, $p a pair of integers, $a an array of four floats and $s some statements. The
classes of the numbers are mixed on purpose. What is given to `see` is kept as it is, and all else
is kept small, so that an environment seldom raises.
"""

import random
import re
import textwrap

_HEAD = """
import collections
import contextlib
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import random
from typing import NamedTuple

import gymnasium
import numpy as np

PRICES = [1.5, 2, 0.25, 4.0]
MOVES = {0: (0, 1), 1: (1, 0), 2: (0, -1), 3: (-1, 0)}
WALLS = {(0, 1), (2, 2), (3, 0)}
CALLS = 0


class Mode(enum.Enum):
    IDLE, BUSY, DOWN = "idle", "busy", "down"

    @property
    def cost(self):
        return 2.5 if self is Mode.DOWN else 1


class Level(enum.IntEnum):
    LOW, MID, HIGH = range(3)


class Point(NamedTuple):
    x: int
    y: int = 1

    def __add__(self, other):
        return Point((self.x + other[0]) % 4, (self.y + other[1]) % 4)


@dataclasses.dataclass(order=True)
class Job:
    size: int
    value: float = 0.5
    marks: list = dataclasses.field(default_factory=list, compare=False)

    def work(self, amount=1):
        self.size -= amount
        return self.size <= 0


@dataclasses.dataclass(frozen=True)
class Cell:
    row: int
    column: int


class Tank:
    __slots__ = "level", "neighbour"
    made = 0

    def __init__(self, level, neighbour=None):
        self.level, self.neighbour = level, neighbour
        Tank.made += 1

    def __len__(self):
        return int(abs(self.level)) % 3

    def __iadd__(self, amount):
        self.level = small(self.level + amount)
        return self


class Shortage(Exception):
    pass


def small(x, limit=50):
    return x if -limit < x < limit else x % 7


def counted():
    global CALLS
    CALLS += 1
    return CALLS % 5


def scaler(factor):
    return lambda x, shift=0: x * factor + shift


def countdown(start):
    while start > 0:
        yield start
        start -= 2
    yield from (7, 8)


def blend(*parts, weight=0.5, **named):
    return sum(parts) * weight + sum(named.values())


class Base(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(4)
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    limit = 9

    def bonus(self, x):
        return x + 1

    @staticmethod
    def wrap(point):
        return point[0] % 4, point[1] % 4

    @classmethod
    def top(cls):
        return cls.limit


class Generated(Base):
    def __init__(self):
        self.random, self.legacy = random.Random(1), np.random.RandomState(2)
        self.double, self.seen, self.__hidden = scaler(2), [], 0
        self.grid = np.arange(16).reshape(4, 4)
        self.row, self.column = self.grid[1], self.grid[:, 2]
        self.count = self.ticks = 0
        self.amount, self.mixed, self.maybe = 0.5, 1, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ticks, self.place, self.point, self.mode = 0, (0, 0), Point(2), Mode.IDLE
        self.stock, self.name, self.path = np.array([1.0, 2.5, -3.0, 0.0], DTYPE), "a", ()
        self.items = self.alias = [3, 1, 2]
        self.queue, self.heap = collections.deque([1.0], maxlen=3), []
        self.table, self.totals = {"a": 1, "b": 2.0}, collections.defaultdict(int)
        self.visited, self.cells, self.tank = {(0, 0)}, {}, Tank(1.0)
        self.jobs, self.board = [Job(2), Job(5, 1.5)], [[0] * 2 for _ in range(2)]
        self.job = self.jobs[0]
        return self.stock.astype(np.float32), {}

    def see(self, value):
        self.seen.append(value)

    def bonus(self, x):
        return super().bonus(x) * 2

    @property
    def load(self):
        return len(self.jobs) + self.count

    @load.setter
    def load(self, value):
        self.count = value % 11

    @functools.cached_property
    def first(self):
        return self.ticks + 3
"""
_LOCALS = "i, j, x, mixed, pair, maybe = self.count, int(action), self.amount, 1, self.place, None"
_METHODS = f"""
    def helper(self, action):
        {_LOCALS}
        $s
        if $b:
            return $n
        self.see((i, j, x, mixed, pair, maybe))
        return $i

    def step(self, action):
        {_LOCALS}
        self.ticks += 1
        $s
        self.see(self.helper(action))
        $s
        self.see((i, j, x, mixed, pair, maybe))
        return self.stock.astype(np.float32), $f, $b and self.ticks > 4, self.ticks > 11, {{}}
"""


def _lines(text):
    return textwrap.dedent(text).strip().splitlines()


_LEAVES = {
    "i": "i|j|action|self.count|self.ticks|0|1|2|-3|pair[0]|self.point.y|len(self.items)|self.load",
    "f": "x|self.amount|0.1|-2.5|0.0|self.stock[1]|self.job.value|self.np_random.random()",
    "n": "mixed|self.mixed|i|x|self.tank.level|True",
    "b": "action == 1|j > 1|i % 2|x < 1|self.maybe is None|maybe|self.jobs|self.mode is Mode.BUSY",
    "p": "pair|self.place|MOVES[action]|(j, 1)",
    "a": "self.stock|self.stock[::-1]|np.ones(4)|self.grid[j % 4] / 4",
}
_EXPRESSIONS = {
    "i": _lines("""
        ($i + $i)
        ($i - $i)
        ($i * $i % 31)
        ($i // (abs($i) + 1))
        ($i % -5)
        ($i & 6 | $i ^ 3)
        ($i << 2 >> 1)
        (-$i)
        (~$i)
        ($i if $b else $i)
        ($i or $i)
        ($i and $i)
        int($f)
        round($f)
        math.floor($f)
        int(bool($b))
        min($i, $i)
        max($i, $i, $i)
        np.int64($i)
        divmod($i, 3)[1]
        $p[1]
        self.grid[$i % 4, $i % 4 - 4]
        self.row[-1]
        self.column.sum()
        self.board[$i % 2][-1]
        (self.items[$i % len(self.items)] if self.items else 0)
        sum(self.alias)
        sum(v * $i for v in self.items if v != $i)
        sum(countdown($i % 6))
        len([v for v in range($i % 5) for w in range(v) if w != $i])
        len({v % 3 for v in self.items})
        len(self.table.keys())
        len(self.tank)
        next((v for v in self.items if v > $i), -1)
        max(self.items, key=lambda v: -v * $i, default=0)
        self.totals[$i % 3]
        self.cells.get(Cell($i % 2, 1), 4)
        self.bonus($i)
        self.double($i, shift=$i)
        scaler($i)($i)
        (lambda v, w=$i: v - w)($i)
        functools.reduce(lambda v, w: v - w, self.items, $i)
        (Level($i % 3) + $i)
        self.top()
        self.first
        self.__hidden
        getattr(self, "late", 5)
        counted()
        Tank.made % 9
        (j := $i % 5)
        (maybe if maybe is not None else $i)
        (self.maybe or 2)
        int(np.argmax($a))
        self.np_random.integers(5)
        self.np_random.poisson(1.5)
        self.np_random.choice([1, 4, 6])
        self.random.randint(-2, 3)
        self.legacy.randint(4)
    """),
    "f": _lines("""
        ($f + $n)
        ($n - $f)
        ($f * $n)
        ($n / (abs($n) + 1))
        ($f // 0.75)
        ($f % 1.5)
        small($f) ** 2
        abs($f) ** 0.5
        ($f if $b else $f)
        float($n)
        np.float32($n)
        np.float64($n)
        max($f, $f)
        math.sin($n)
        math.sqrt(abs($n))
        math.exp(-abs($f))
        round(float($f), 2)
        np.clip($f, -1, 2)
        $a[$i % 4]
        $a.sum()
        $a.max()
        np.mean($a)
        (sum(self.queue) + 0.0)
        sum((job.value for job in self.jobs), 0.0)
        blend($i, $i, extra=$i)
        blend(*$p, **{"weight": $f, "more": 1})
        self.np_random.normal($f, 0.5)
        self.np_random.uniform(-1, 1)
        self.random.random()
        self.legacy.normal()
    """),
    "n": _lines("""
        $i
        $f
        ($i if $b else $f)
        ($n + $n)
        ($n * $i)
        min($n, $n)
        abs($n)
        PRICES[$i % 4]
        self.table.get(self.name, 0)
        self.mode.cost
        (Level.HIGH * $f)
    """),
    "b": _lines("""
        ($n < $n)
        ($i == $n)
        ($i <= $i < $n)
        (not $b)
        ($b and $b)
        ($b or $b)
        ($p == $p)
        ($p < $p)
        ($p in self.visited)
        ($p not in WALLS)
        ($i in self.items)
        ($i in (0, 2, 5))
        ($n in self.table.values())
        (self.name == "b")
        (self.name in self.table)
        (self.mode != Mode.IDLE)
        (self.items is self.alias)
        (self.job in self.jobs)
        (self.job < Job($i))
        bool(self.tank)
        bool(self.cells.items())
        isinstance($n, float)
        hasattr(self, "late")
        any(v > $i for v in self.items)
        all(v + w > $i for v, w in self.visited)
        ($a > $f).any()
    """),
    "p": _lines("""
        ($i % 4, $i % 4)
        self.wrap($p)
        $p[::-1]
        tuple(self.point + $p)
        tuple(v % 3 for v in $p)
        max($p, $p)
        ($p if $b else $p)
        divmod($i % 16, 4)
    """),
    "a": _lines("""
        ($a + $a)
        ($a * $n)
        ($i - $a)
        np.array([$f, $n, $i, 0.5])
        np.where($a > 0, $a, $f)
        np.maximum($a, 0)
        np.roll($a, 1)
        $a.copy()
        $a.astype(np.float32)
        np.concatenate([$a[2:], $a[:2]])
        self.np_random.random(4)
    """),
}
_SIMPLE = _lines("""
    self.see($n)
    self.see($i)
    self.see($f)
    self.see(bool($b))
    self.see($p)
    self.see($a.copy())
    self.see(f"{i}:{x:.2f}" + str($i))
    i = small($i)
    x = small($f)
    mixed = small($n)
    i, j = j, small($i)
    pair = $p
    maybe = small($i) if $b else None
    self.maybe = None if $b else small($i)
    self.count = self.__hidden = small($i)
    self.amount = small($f)
    self.mixed = small($n)
    self.load += $i
    self.late = small($i)
    self.place = self.wrap($p)
    self.point += $p
    self.point = self.point._replace(y=$i % 4)
    self.path = (*self.path, $i)[-3:]
    self.path = self.path + ($i,) if len(self.path) < 5 else ()
    self.mode = [Mode.IDLE, Mode.BUSY, Mode("down")][$i % 3]
    self.name = "b" if $b else "c"
    self.stock[$i % 4] = small($n)
    self.stock[1:3] *= 0.5
    self.stock[:] = np.clip($a, -9, 9)
    self.stock = np.clip($a, -9, 9)
    self.stock[self.stock > $f] = 1
    self.row[$i % 4] = small($i)
    self.column += 1; self.grid %= 13
    self.row = self.grid[$i % 4]
    self.board[$i % 2][$i % 2] = small($i)
    self.board[0] = self.board[1]
    self.items.append(small($i)); del self.items[:-5]
    self.alias = self.items if $b else self.items[:]
    self.alias += [small($i)]; self.alias[:] = self.alias[-4:]
    self.items = [small($i + v) for v in self.items if $b]
    self.items.sort(reverse=bool($b))
    i, *self.items = [j, *self.items[:3], small($i)]
    self.queue.append(small($f))
    self.queue.appendleft(small($n))
    heapq.heappush(self.heap, (small($i), $p))
    self.see(heapq.heappop(self.heap) if self.heap else None)
    self.table[self.name] = small($n)
    self.see(self.table.pop(self.name, None))
    self.table = {**self.table, "c": small($f)}
    self.table = {key: small(v + $i) for key, v in self.table.items()}
    self.totals[$i % 3] += 1
    self.cells[Cell($i % 2, $i % 2)] = small($i)
    self.visited.add(self.wrap($p))
    self.visited.discard($p)
    self.see(sorted(self.visited))
    self.jobs.append(Job(small($i), value=small($f))); del self.jobs[:-4]
    self.jobs = [job for job in self.jobs if not job.work($i % 3)]
    self.jobs.sort(key=lambda job: (job.value, -job.size))
    self.job = min(self.jobs, default=self.job)
    self.job.marks.append($i)
    self.tank += $n
    self.tank = Tank(small($n), self.tank if $b else None)
    self.tank.neighbour = self.tank
    self.random.shuffle(self.items)
""")
_COMPOUND = (
    textwrap.dedent("""
    if $b:
        $s
    ---
    if $b:
        $s
    elif $b:
        $s
    else:
        $s
    ---
    for j in range($i % 4):
        if $b:
            continue
        $s
    ---
    for i in self.items[:3]:
        $s
        if $b:
            break
    else:
        $s
    ---
    for j, (i, x) in enumerate(zip($p, $a.copy())):
        $s
    ---
    for mixed in (1, $f, True):
        $s
    ---
    for i in countdown($i % 4):
        if $b:
            break
        $s
    ---
    for pair in itertools.product(range(2), (j % 4, 3)):
        $s
    ---
    for job in reversed(self.jobs[:2]):
        job.value = small($f)
        $s
    ---
    for self.name, mixed in list(self.table.items()):
        $s
    ---
    left_# = $i % 4
    while left_# > 0:
        left_# -= 1
        $s
        if $b:
            break
    else:
        $s
    ---
    try:
        $s
        i = self.items[$i]
        x = small(1 / int($i % 3))
    except IndexError:
        $s
    except (KeyError, ZeroDivisionError):
        i = -1
    else:
        $s
    ---
    try:
        if $b:
            raise Shortage("none left")
        mixed = self.table[self.name]
    except (Shortage, LookupError) as error:
        $s
    finally:
        $s
    ---
    for _ in range(2):
        try:
            if $b:
                continue
            $s
        finally:
            self.see($i)
    ---
    with contextlib.suppress(ValueError):
        self.items.remove($i)
        $s
    ---
    match $p:
        case (0, i):
            $s
        case (1 | 2, _) if $b:
            $s
        case [j, *_]:
            pass
    ---
    match self.mode, self.point:
        case Mode.IDLE, Point(x=2):
            $s
        case _, Point(i, 1):
            $s
    ---
    def change_#(step=$i):
        nonlocal i, x
        i, x = small(i + step), small($f)
        return $n
    $s
    self.see(change_#() + change_#(1))
    ---
    if maybe is not None and maybe > 0:
        i = small(maybe + $i)
    ---
    if isinstance(mixed, int):
        self.see(mixed << 1)
    """)
    .strip()
    .split("\n---\n")
)
_HOLE = re.compile(r"(?m)^( *)\$s$|\$([ifnbpa])")


def _filled(template, rng, nesting, depth):
    """A template with statements that nest, and expressions that are, at most so deep."""

    def fill(hole):
        if not (sort := hole[2]):
            count = rng.randint(1, 1 + nesting)
            block = "\n".join(_statement(rng, nesting) for _ in range(count))
            return textwrap.indent(block, hole[1])
        if depth == 0 or rng.random() < 0.3:
            return f"({rng.choice(_LEAVES[sort].split('|'))})"
        text = rng.choice(_EXPRESSIONS[sort])
        is_scoped = " for " in template or "lambda" in template or "def " in template
        if ":=" in text and (is_scoped or depth < 2):  # where Python may not allow it
            return "j"
        return f"({_filled(text, rng, nesting, depth - 1)})"

    return _HOLE.sub(fill, template)


def _statement(rng, nesting):
    if nesting and rng.random() < 0.4:
        template = rng.choice(_COMPOUND).replace("#", str(nesting))
        return _filled(template, rng, nesting - 1, depth=1)
    return _filled(rng.choice(_SIMPLE), rng, nesting, depth=2)


def source_of(seed):
    """The text of a module, whose class `Generated` is an environment."""
    rng = random.Random(seed)
    head = _HEAD.replace("DTYPE", rng.choice(["np.float32", "np.float64"]))
    return head + _filled(_METHODS, rng, nesting=2, depth=1)
