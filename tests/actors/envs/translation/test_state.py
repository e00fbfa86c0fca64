"""State moves between Python's objects and the heap, and keeps who is who."""

import pytest
from translated_modules import assert_same, run_translated, snapshot, subject_from
from translating import translated

from yimpala.actors.envs.translation.machine.code import UntranslatableError
from yimpala.actors.envs.translation.machine.heap import START, TOP
from yimpala.actors.envs.translation.machine.linking import compiled_object

SAME = {
    "aliases and views": """
        def start(s):
            s.grid = np.zeros((3, 3), order="F")
            s.row, s.turned, s.unread = s.grid[1], s.grid.T[::-1], s.grid[:, 0]
            s.items = s.alias = s.unread_alias = [0]
        def run(s, n):
            s.row += n
            s.turned[0] = s.grid.sum()
            s.alias.append(len(s.items))
            made = np.arange(n + 2)
            s.out += made, made[1:], made, s.items
            s.out[1][0] = 9
    """,
    "cycles": """
        class Node: pass
        def start(s):
            s.node = s.first = Node()
            s.node.next, s.node.owner, s.table = s.node, s, {}
        def run(s, n):
            made = Node()
            made.next, made.owner, s.node.next = s.node.next, s.node.owner, made
            s.node, s.table[made], s.table[n] = made, s.table, s.out
            s.out.append(s.out)
    """,
    "a long chain": """
        class Link:
            __slots__ = "before", "unset"
            def __init__(self, before): self.before = before
        def start(s): s.last = functools.reduce(lambda x, _: Link(x), range(5000), None)
        def run(s, n):
            for _ in range(1000):
                s.last = Link(s.last if s.last.before else None)
    """,
    "containers of every class": """
        def start(s):
            s.all = [collections.deque(maxlen=2), [], collections.deque()]
            s.tables = [collections.Counter(), collections.defaultdict(int), {0: 1, 1: 1}]
            s.long, s.texts = tuple(range(20)), [f"text {x}" for x in range(200)]
        def run(s, n):
            for items in s.all:
                items.append(n)
            for table in s.tables:
                table[n % 2] += 1
            s.long = s.long[1:] + (n,)
            s.out += s.all[0].copy(), s.tables[1].copy(), frozenset({n}), s.texts[199 - n]
            s.out += range(n), slice(n), collections.OrderedDict(a=n)
            s.push = s.all[n % 3].append
            s.push(7)
    """,
    "copies that differ": """
        def scaled(k): return lambda x: x * k
        class Copy:
            def __init__(self, size, rate):
                self.stock, self.rate, self.scale = np.ones(size), rate, scaled(rate)
            def step(self, n): self.stock = self.stock * self.scale(n) + self.rate
        class Other(Copy):
            def step(self, n): self.late = n
        def start(s):
            s.copies = [Copy(2, 1), Copy((2, 3), 0.5), Other(1, 0), Copy(1, np.float32(2))]
            s.copies[3].step = s.copies[0].step
        def run(s, n):
            for copy in s.copies:
                copy.step(n)
    """,
    "equal tables, of which parts are stored": """
        class Copy:
            def __init__(self): self.maps, self.grids = [[1], [2]], np.eye(2)
        def start(s): s.copies = [Copy(), Copy()]
        def run(s, n):
            for copy in s.copies:
                copy.map, copy.grid = copy.maps[n % 2], copy.grids[n % 2]
    """,
    "equal tables, of which one is another name for a list that changes": """
        class Copy:
            def __init__(self): self.table, self.log = [1], [1]
        def start(s):
            s.copies = [Copy(), Copy()]
            s.copies[1].table = s.copies[1].log
        def run(s, n):
            for copy in s.copies:
                copy.log.append(len(copy.table))
    """,
    "one list that is both a table and changed": """
        class Copy:
            def __init__(self, rows): self.table, self.row = rows, [1]
        def start(s):
            s.copies = [Copy([[1]]), Copy([[1]])]
            s.copies[1].row = s.copies[1].table[0]
        def run(s, n):
            for copy in s.copies:
                copy.row[0] += copy.table[0][0]
    """,
    "generators that are shared": """
        def start(s):
            s.a = s.b = np.random.default_rng(1)
            s.own, s.legacy = random.Random(1), np.random.RandomState(1)
        def run(s, n):
            s.out += s.a.random(), s.b.integers(9), s.own.gauss(0, 1), s.legacy.normal()
    """,
}

_GARBAGE = """
    class Job:
        def __init__(self, n, before): self.sizes, self.before = np.full(n % 9, n), before
    def start(s): s.jobs, s.table, s.last = collections.deque(maxlen=5), {}, None
    def run(s, n):
        for at in range(n, n + 40):
            s.jobs.append(Job(at, s.jobs[0].sizes[1:] if s.jobs else None))
            s.table[at % 17, "key"] = [None, (s.jobs[-1], 0.5), [at] * 300][at % 3]
            s.table.pop((at * 7 % 17, "key"), None)
        s.last = s.last if n % 50 else s.jobs[2]
"""
_TOTAL = """
    def start(s): s.total, s.step, s.rates, s.rng = 0, 1, [2], np.random.default_rng(0)
    def run(s, n):
        s.total = s.total + s.step * s.rates[-1]
        s.out.append(s.rng.random())
"""


@pytest.mark.parametrize("name", SAME)
def test_the_restored_objects_are_as_python_leaves_them(name, tmp_path):
    assert_same(SAME[name], tmp_path)


def test_objects_keep_their_identity(tmp_path):
    run, subject = subject_from(SAME["aliases and views"], tmp_path)
    before = dict(vars(subject))
    run_translated(run, subject, range(3))
    assert all(vars(subject)[name] is thing for name, thing in before.items())


def test_the_collector_keeps_what_lives_and_no_more(tmp_path):
    assert_same(_GARBAGE, tmp_path, range(500))
    table = run_translated(*subject_from(_GARBAGE, tmp_path), range(500)).memory._table
    assert table[TOP] - table[START] < 2**20  # of 50 MB that were made


def test_equal_tables_are_written_once(tmp_path):
    text = """
        class Copy:
            def __init__(self, last): self.table = [[0.5] * 1000, [last]]
        def start(s): s.copies = [Copy(x // 19) for x in range(20)]
        def run(s, n):
            s.out += [copy.table[1][0] for copy in s.copies]
    """
    assert_same(text, tmp_path)
    image = translated(*subject_from(text, tmp_path)).image()
    assert len(image.tables.region.data) < 3 * 16 * 1000
    assert len(image.region.data) < 8 * 1000


def test_going_back_returns_to_the_checkpoint(tmp_path):
    run, subject = subject_from(_TOTAL, tmp_path)
    program = run_translated(run, subject, [0])
    before, memory = snapshot(subject), program.memory
    memory.save()
    program.run(memory.address, 0)
    memory.go_back()
    memory.restore()
    assert snapshot(subject) == before


@pytest.mark.parametrize(
    "change",
    [
        lambda s: setattr(s, "step", 2),
        lambda s: setattr(s, "total", 0.25),
        lambda s: s.rates.append(0.5),
        lambda s: setattr(s, "rates", s.out),
    ],
    ids=["a setting", "a class", "a table", "an alias"],
)
def test_a_change_in_python_between_images_takes_effect(change, tmp_path):
    run, ours = subject_from(_TOTAL, tmp_path)
    _, theirs = subject_from(_TOTAL, tmp_path)
    program = run_translated(run, ours, [0])
    change(ours)
    program.memory.forget_tables()
    image = program.image()
    program.link(compiled_object(program.text))
    program.load(image)
    assert not program.run(program.memory.address, 0)
    program.memory.restore()
    run(theirs, 0)
    change(theirs)
    run(theirs, 0)
    assert snapshot(ours) == snapshot(theirs)


def test_an_array_that_is_read_only_is_not_written(tmp_path):
    text = """
        def start(s): s.fixed = np.broadcast_to(np.zeros(1), 3)
        def run(s, n): s.fixed[0] = n
    """
    with pytest.raises(UntranslatableError, match="read-only"):
        translated(*subject_from(text, tmp_path))
