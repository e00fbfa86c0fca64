"""Each construct gives Python's result, or is refused at its line, or traps.

A case is the text of a module, whose `run(s, n)` is called for n from 0 to 5.
"""

import time
from pathlib import Path

import pytest
from translated_modules import assert_same, run_translated, subject_from
from translating import translated

from yimpala.actors.envs.translation.machine.code import UntranslatableError

SAME = {
    "order of evaluation": """
        def see(s, x):
            s.out.append(x)
            return x
        def run(s, n):
            table, items = {see(s, 1): see(s, 2), **{3: see(s, n)}, see(s, 4): 5}, [0, 1, 2]
            items[see(s, 0)] = items[see(s, 1)] = see(s, 7)
            items[see(s, 2)] += see(s, n)
            n, items[n % 3] = n + 1, n
            see(s, see(s, 1) < see(s, n) < see(s, 4) or see(s, None))
            s.out += table, items, {see(s, k): see(s, -k) for k in range(2)}
    """,
    "late binding and nonlocal": """
        def counter(total):
            def add(step=total):
                nonlocal total
                total += step
                return total
            return add
        def run(s, n):
            late, early, lazy = (lambda: n), (lambda n=n: n), (x + n for x in range(3))
            n += 10
            a, b = counter(n), counter(1)
            s.out += late(), early(), sum(lazy), a(), b(2.5), a(1)
    """,
    "scopes": """
        x = 100
        def run(s, n):
            x = 1
            def inner():
                global x
                return x
            s.out += [x for x in range(n)], x, inner(), [(y := z) for z in (n, 2)], y
            if n % 2:
                maybe = n
            try:
                s.out.append(maybe)
            except NameError:
                del x
    """,
    "parameters": """
        def f(a, /, b=2, *rest, c, d=4, **named): return a, b, rest, c, d, list(named.items())
        def remember(x, seen=[]):
            seen.append(x)
            return len(seen)
        def run(s, n):
            s.out += f(n, c=1), f(*(1, n, 3), **{"z": 1, "c": n, "a": 2}), remember(n)
    """,
    "a key function is not called early": """
        SIGN = [1]
        def key(x): return x * SIGN[0]
        def run(s, n):
            SIGN[0] = -SIGN[0]
            s.out.append(max((1, 2), key=key))
    """,
    "generators": """
        def odd(s, n):
            for x in itertools.chain(range(n), [9]):
                s.out.append("made")
                if x % 2:
                    yield x
        def run(s, n):
            for x in odd(s, n):
                if x > 2:
                    break
            once = odd(s, n)
            s.out.append(sum(once) if n % 2 else list(once))
            s.out.append(3 in (x for x in range(n)))
    """,
    "what a generator returns, and when an iterator starts": """
        def inner(n):
            yield 1
            return n
        def outer(n): yield (yield from inner(n))
        def run(s, n):
            backwards = reversed(items := [1, 2])
            items.append(n)
            s.out += *outer(n), *backwards
    """,
    "keys that a loop puts together": """
        def start(s): s.count, s.table = 6, {f"agent_{i}": i for i in range(6)}
        def run(s, n):
            for i in range(s.count):
                s.table[f"agent_{i}"] += n
            s.out.append([s.table[f"agent_{i}"] for i in range(s.count)])
    """,
    "views of a dict": """
        def start(s): s.table = {}
        def run(s, n):
            keys = s.table.keys()
            s.out += bool(keys), len(s.table.values()), 2 in keys
            s.table[n] = n * 0.5
            s.out += list(keys), 1.0 in s.table.values(), (1, 0.5) in s.table.items()
            s.out.append(keys == {0, 1})
    """,
    "exceptions": """
        class Empty(KeyError): pass
        def see(s): s.out.append("message")
        def take(s, n):
            try:
                if n == 1:
                    raise Empty(see(s))
                assert n != 2, see(s)
                return [1, 2, 3, 4][n] // n
            except LookupError:
                return -1
            except Exception:
                return -2
            finally:
                s.out.append(n)
        def run(s, n):
            s.out.append(take(s, n))
            with contextlib.suppress(ZeroDivisionError), np.errstate(all="ignore"):
                s.out.append(1 / n)
    """,
    "patterns": """
        @dataclasses.dataclass
        class P:
            x: int
            y: int
        def run(s, n):
            a = rest = None
            match [(n, 1), [n, 2, 3], P(n, 0), 2.5, "s", None][n]:
                case (a, 0): s.out.append("never")
                case [_, *rest] if len(rest) > 1: s.out.append("long")
                case P(a, y=0 | 1): s.out.append("point")
                case float(a) | str(a): s.out.append("simple")
                case None: s.out.append("none")
            s.out += a, rest
    """,
    "named tuples": """
        Pair = collections.namedtuple("Pair", "a b", defaults=[7])
        class V(Pair):
            def __add__(self, other): return V(self.a + other.a, self.b + other.b)
            def __mul__(self, k): return V(self.a * k)
            def __bool__(self): return self.a > 2
        def start(s): s.seen = {Pair(1): 1}
        def run(s, n):
            v = V(n) + V(1, b=2) * 2
            v += V(1) + V(2)
            s.seen[Pair(n % 2)] = n
            s.out += v, bool(V(n)), Pair(n) + (1,), v._replace(b=0.5), (n, 7) in s.seen
    """,
    "dataclasses": """
        @dataclasses.dataclass(frozen=True, slots=True, order=True)
        class Key:
            object: int
            unset: tuple = (1, 2)
        @dataclasses.dataclass
        class Clipped:
            x: float
            _: dataclasses.KW_ONLY
            log: list = dataclasses.field(default_factory=list)
            twice: float = dataclasses.field(init=False)
            def __post_init__(self): self.twice = 2 * self.x
            def __setattr__(self, name, value):
                object.__setattr__(self, name, min(value, 3) if name == "x" else value)
        def start(s): s.table, s.members = {Key(1): 0}, set()
        def run(s, n):
            s.table[Key(n % 3)] = s.table.get(Key(float(n % 3)), 0) + 1
            s.members.add(Key(n // 2))
            s.out += Clipped(n, log=[1]), Key(n) < Key(3), Key(n) != Key(2), sorted(s.members)
            s.out.append(dataclasses.replace(Key(n), unset=()))
    """,
    "enums": """
        class Level(enum.IntEnum):
            LOW, HIGH = 0, 1
        class Right(enum.IntFlag):
            READ, WRITE = 1, 2
        class Move(enum.Enum):
            UP, DOWN = (0, 1), (0, -1)
            def __init__(self, dx, dy): self.dy, self.uses = dy, []
            def __neg__(self): return Move((0, -self.dy))
        def start(s): s.rights = Right.READ
        def run(s, n):
            level, move = Level(n % 2), list(Move)[n % 2]
            s.rights ^= Right.WRITE
            move.uses.append(n)
            s.out += level + 1, -level, np.float32(n) * level, np.int8(n) + level, level.name
            s.out += np.ones(2, np.float32) * level, [5, 6][level], level == n, {0: "a"}.get(level)
            s.out += s.rights, ~s.rights, bool(s.rights & Right.WRITE), -move, len(Move.UP.uses)
            s.out += Right.WRITE in s.rights, Move["UP"].value
    """,
    "operators of the user's own": """
        class A:
            def __init__(self, x): self.x = x
            def __add__(self, other): return "left"
            def __rmul__(self, other): return other
            def __eq__(self, other):
                return self.x == other.x if isinstance(other, A) else NotImplemented
            def __call__(self, y): return self.x + y
        class B(A):
            def __radd__(self, other): return "right"
        def run(s, n):
            s.out += A(n) + A(1), A(n) + B(1), n * A(1), np.float32(n) * A(1), A(n) != A(2)
            s.out += A(n) == 2, B(n)(1), np.int64(n) == None, np.int64(n) != "a", np.int64(2) * [n]
    """,
    "attributes": """
        class Base:
            shared = 1
            @classmethod
            def make(cls): return cls()
            def f(self): return 1
        class Thing(Base):
            @classmethod
            def make(cls): return super().make()
            def __getattr__(self, name):
                if name != "magic":
                    raise AttributeError(name)
                return 42
            def private(self, n):
                def inner(): self.__n = n
                inner()
                return [self.__n for _ in range(2)]
        def two(): return 2
        def start(s): s.thing = Thing()
        def run(s, n):
            t = s.thing
            if n == 2:
                t.shared, t.f = 0.5, two
            if n == 4:
                del t.shared
            s.out += t.shared, t.f(), t.magic, hasattr(t, "no"), t.private(n), Thing.make()
            s.out.append(types.SimpleNamespace(a=n))
    """,
    "globals and attributes of classes": """
        COUNT, LOG = 0, []
        class Job:
            made, all = 0, []
            def __init__(self):
                Job.made += 1
                self.all.append(self)
        def run(s, n):
            global COUNT
            COUNT += n / 2
            LOG.append(Job())
            s.out += COUNT, LOG[-1].made, len(LOG), len(Job.all)
    """,
    "sets in any order": """
        def start(s): s.cells, s.grid, s.fixed = set(), np.zeros(40), {9, 17, 1}
        def run(s, n):
            s.cells.add(n * 8 % 40)
            for cell in s.cells:
                s.grid[cell] = -1
            s.rows = [[0] * 8 for _ in range(5)]
            for cell in s.cells:
                s.rows[cell // 8][cell % 8] = "x"
            s.out += max(s.cells), any([x] == [8] for x in s.cells), {x % 3 for x in s.cells}
            s.out.append(list(s.fixed))
    """,
    "a tuple that grows": """
        def start(s): s.path = ()
        def run(s, n):
            s.path += (n, 0.5)
            local = ()
            for x in range(n):
                local += (x,)
            s.out += local, s.path == (0, 0.5), s.path[-1]
    """,
    "a tuple that grows by a star": """
        def start(s): s.path = ()
        def run(s, n):
            s.path = (*s.path, n)
    """,
    "a flood fill": """
        def start(s): s.grid = np.random.default_rng(0).integers(2, size=(12, 12))
        def run(s, n):
            filled, deepest = [], 0
            def fill(x, y, depth=0):
                nonlocal deepest
                if not (0 <= x < 12 and 0 <= y < 12) or s.grid[x, y] != n % 2:
                    return 0
                s.grid[x, y], deepest = 2, max(deepest, depth)
                filled.append((x, y))
                return 1 + sum(fill(x + a, y + b, depth + 1) for a, b in MOVES)
            s.out += [fill(n, y) for y in range(12)], filled, deepest
        MOVES = (0, 1), (1, 0), (0, -1), (-1, 0)
    """,
    "functions that call each other": """
        def is_even(n): return n == 0 or is_odd(n - 1)
        def is_odd(n): return n != 0 and is_even(n - 1)
        class Node:
            def __init__(self, depth): self.children = [Node(depth - 1) for _ in range(depth)]
            def size(self): return 0.5 + sum(child.size() for child in self.children)
        def run(s, n):
            s.tree = Node(n % 4)
            s.out += is_even(n * 7), s.tree.size()
    """,
    "a setting folds a print away": """
        def start(s): s.mode = None
        def run(s, n):
            if s.mode == "human" and n:
                print(n)
            s.out.append(n)
    """,
}

# By the cause that is given. The line that is named has a comment.
REFUSED = {
    "it calls print": """
        def run(s, n):
            if n == 10**9:
                print(f"{s.out}")  # here
    """,
    "it calls io.open": """
        def run(s, n):
            try:
                s.out[n]
            except IndexError:
                with open("log.txt", "w") as file:  # here
                    file.write("late")
    """,
    "it uses logging.Logger.info": """
        import logging
        log = logging.getLogger("case")
        def run(s, n):
            log.info("step")  # here
    """,
    "it calls time.time": """
        def run(s, n):
            import time
            s.now = time.time()  # here
    """,
    "which has a cache": """
        @functools.cache
        def f(n): return [n]
        def run(s, n):
            f(n)  # here
    """,
    "Stack.append": """
        class Stack(list): pass
        def start(s): s.stack = Stack()
        def run(s, n):
            s.stack.append(n)  # here
    """,
    "the iterator `items` more than once": """
        def twice(items):
            first = sum(items)
            return first + sum(items)  # here
        def run(s, n):
            s.total = twice(x for x in range(n))
    """,
    "the iterator `both` more than once": """
        def run(s, n):
            both = zip(s.out, s.out), n
            for _ in range(n):
                s.pairs = list(both[0])  # here
    """,
    "it stores a generator": """
        def run(s, n):
            s.items = (x for x in range(n))  # here
    """,
    "a function outlives": """
        def make(x): return lambda: x
        def run(s, n):
            earlier = None
            for x in range(n):
                latest = make(x)
                s.out.append(earlier and earlier())  # here
                earlier = latest
    """,
    "the order of a set": """
        def start(s): s.cells, s.flag = {8, 0}, None
        def run(s, n):
            s.out += [x for x in s.cells]  # here
            if s.flag is not None:
                s.cells.add(n)
            s.flag = 1
    """,
    "depends on the order": """
        def run(s, n):
            s.found = any(random.random() < x for x in {0.5, n})  # here
    """,
    "on the order of a set": """
        def run(s, n):
            table = {}
            for x in {8, n}:  # here
                table[x] = 1
    """,
    "yields before a `finally`": """
        def items(s):
            try:
                yield 1  # here
            finally:
                s.out.append(1)
        def run(s, n):
            next(items(s))
    """,
    "a generator calls itself": """
        def down(n):
            if n:
                yield from down(n - 1)  # here
        def run(s, n):
            s.out += down(n)
    """,
    "passes on a function of its own": """
        def f(n, g): return f(n - 1, lambda: n) if n else g()  # here
        def run(s, n):
            s.last = f(n, int)
    """,
    "which has an InitVar": """
        @dataclasses.dataclass
        class A:
            x: dataclasses.InitVar[int] = 0
            y: int = 1
        def run(s, n):
            A(n)  # here
    """,
    "it assigns to `B.count`": """
        class A: count = 0
        class B(A): pass
        def run(s, n):
            B.count += 1  # here
    """,
    "a text that is put together": """
        def run(s, n):
            s.same = f"item {n}" == "item 1"  # here
    """,
    "keeps growing": """
        def start(s): s.moves = ""
        def run(s, n):
            s.moves += "ab"[n % 2]  # here
    """,
    "a generator that has side effects": """
        def run(s, n):
            s.pairs = list(zip((random.random() for _ in range(n)), iter([1])))  # here
    """,
    "has no translation": """
        def run(s, n):
            class Local: pass  # here
    """,
    "it raises ZeroDivisionError at every step": """
        def run(s, n):
            s.out.append(n // 0)  # here
    """,
}

TRAPPED = {
    "it raises IndexError": """
        def run(s, n):
            s.out.append([1, 2, 3][n])  # here
    """,
    "more than 64 bits": """
        def run(s, n):
            s.big = 2**61 * n  # here
    """,
    "compared by `is`": """
        def run(s, n):
            s.same = (n, 1) is (s.out, (3, 1))[1]  # here
    """,
    "it gives a warning": """
        import warnings
        def run(s, n):
            if n == 3:
                warnings.warn("three")  # here
    """,
    "it raises TypeError": """
        def run(s, n):
            try:
                s.turn = n and 1j * n  # here
            except Exception:
                s.turn = None
    """,
    "calls itself too many times": """
        def depth(n): return n and 1 + depth(n - 1)  # here
        def run(s, n):
            s.depth = depth(n * 1000)
    """,
}


def _line_of(error):
    return Path(error.place.file).read_text().splitlines()[error.place.line - 1]


@pytest.mark.parametrize("name", SAME)
def test_a_construct_gives_pythons_result(name, tmp_path):
    assert_same(SAME[name], tmp_path)


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_line_at_once(cause, tmp_path):
    run, subject = subject_from(REFUSED[cause], tmp_path)
    start = time.thread_time()
    with pytest.raises(UntranslatableError) as caught:
        translated(run, subject)
    assert time.thread_time() - start < 1
    assert cause in caught.value.cause
    assert caught.value.remedy or "at every step" in cause
    assert _line_of(caught.value).endswith("# here")


@pytest.mark.parametrize("cause", TRAPPED)
def test_a_trap_names_its_cause_and_line(cause, tmp_path):
    run, subject = subject_from(TRAPPED[cause], tmp_path)
    run_translated(run, subject, [0])
    with pytest.raises(UntranslatableError) as caught:
        run_translated(run, subject, range(6))
    assert cause in caught.value.cause
    assert _line_of(caught.value).endswith("# here")


def test_a_file_that_has_changed_since_its_import_is_refused(tmp_path):
    run, subject = subject_from("def run(s, n): s.x = 1", tmp_path)
    subject_from("def run(s, n): s.x = 22", tmp_path)
    with pytest.raises(UntranslatableError, match="has changed since it was imported"):
        translated(run, subject)
