"""The heap: blocks of words that are handed out in a row, and copied together between steps.

A pointer leads to a block's first word. The two before it hold its size, and its layout with its
origin, the Python object that it stands for. Pointers that lead out of the heap are left alone.
"""

from collections.abc import Hashable, Sequence

from .code import Reg, UntranslatableError, Word, below, clear_bytes, code, load, move_bytes, store
from .flow import Label, branch, check_size, loop, require, times
from .kinds import INT, Cell, Const, Contents, Kind, Record, Site, changes, leaves_in
from .values import Value, words_as

HEADER, SIZE, LAYOUT, ORIGIN_SHIFT = 2, -1, -2, 20
# The words of the table that each function is given.
ROOT, KEPT, TOP, START, SPARE, LAYOUTS = range(6)
HEAP_BYTES = 2**28
TABLE = Reg("%table")
# A container is a block of these words. EXTRA is a deque's maxlen, or a dict's indexed rows.
LENGTH, CAPACITY, ROWS, EXTRA = range(4)
CONTAINER = 4, ROWS


class Buffer:
    """The class of the block that holds an array's numbers."""


def layout_of(kinds: Sequence[Kind]) -> tuple[int, ...]:
    """The words of a row of these kinds, and then the places of its pointers."""
    row = Record(tuple, None, kinds)
    return row.width, *(at for at, kind in leaves_in(row) if type(kind) is Site)


def layout_number(layout: tuple[int, ...], layouts: dict[tuple[int, ...], int]) -> int:
    """The number of a layout among all, which is 0 for one without pointers."""
    return layouts.setdefault(layout, len(layouts)) if len(layout) > 1 else 0


def is_table(cls: type) -> bool:
    """Whether a container's rows are found by their keys."""
    return issubclass(cls, dict | set | frozenset)


def row_kinds(site: Site) -> list[Kind]:
    """The kinds in a container's row. A table's has a key, a value and two links of its index."""
    cells = site.contents.cells
    item = cells["item"].read()
    return [cells["key"].read(), item, INT, INT] if is_table(site.cls) else [item]


def hint_for(key: Kind) -> Hashable:
    """The cell of a dict that has the kind of the values under one key, or under all others."""
    if isinstance(key, Const) and isinstance(key.value, str):
        return "under", str.__str__(key.value)  # a StrEnum's member is the same key as its text
    return "others"


def allocate(words: Word, layout: tuple[int, ...] = (1,), is_zeroed: bool = False) -> Reg:
    """A new block. One with pointers must be zeroed, or else be filled before the step ends."""
    too_large = f"its state and a round of steps need more than {HEAP_BYTES >> 20} MB"
    block = Reg(code.write("load i64, ptr %top")) + 8 * HEADER
    assert isinstance(block, Reg)
    require(below(words, HEAP_BYTES), too_large)
    require((top := block + words * 8) < Reg("%limit"), too_large)
    code.lines.append(f"store i64 {top}, ptr %top")
    store(block, SIZE, words)
    store(block, LAYOUT, layout_number(layout, code.facts.layouts))
    if is_zeroed:
        clear_bytes(block, words * 8)
    return block


def site_here(cls: type, role: Hashable = None) -> Site:
    """The site of the objects that the present place in the code makes."""
    key = code.here(cls, role)
    site = code.facts.sites.get(key) or code.facts.sites.setdefault(key, Site(cls))
    site.contents.is_made = True
    return site


def admit(cell: Cell, kind: Kind) -> Kind:
    """Widen a cell for a kind that is to be stored in it. Returns the cell's own."""
    if kind.is_transient:
        raise UntranslatableError(
            "it stores a generator, an exception, or a function that it has just made",
            "Store a list, or make the function in __init__",
        )
    check_size(cell.widen(kind))
    changes.settle()
    return cell.read()


def load_value(kind: Kind, base: Word, index: int = 0) -> Value:
    """The value of this kind that lies `index` words after an address."""
    return Value(kind, [load(base, index + at) for at in range(kind.width)])


def store_value(value: Value, kind: Kind, base: Word, index: int = 0) -> None:
    """Write a value, in the layout of a wider kind, `index` words after an address."""
    for at, word in enumerate(words_as(value, kind), index):
        store(base, at, word)


def field_start(contents: Contents, name: Hashable) -> int:
    """The place of an attribute's first word in its object's block."""
    start = 0
    for key, cell in contents.cells.items():
        if key == name:
            break
        start += cell.read().width
    return start


def write_collection() -> None:
    """Write the code that copies all live blocks to the spare half of the heap (Cheney 1970)."""
    old, new, layouts = load(TABLE, START), load(TABLE, SPARE), load(TABLE, LAYOUTS)
    code.lines.append(f"store i64 {new}, ptr %top")

    def top() -> Reg:
        return Reg(code.write("load i64, ptr %top"))

    def follow(place: Word) -> None:
        block = load(place)

        def copy() -> None:
            size, start = load(block, SIZE) + HEADER, top()
            move_bytes(start, block - 8 * HEADER, size * 8)
            store(block, SIZE, 0 - (start + 8 * HEADER))  # where it has gone, as a negative size
            code.lines.append(f"store i64 {start + size * 8}, ptr %top")

        def moved() -> None:
            branch(load(block, SIZE) >= 0, copy)
            store(place, 0, 0 - load(block, SIZE))

        branch(below(block - old, HEAP_BYTES), moved)

    def scan(_round: Word) -> None:
        block = load(TABLE, TOP) + 8 * HEADER
        branch(block > top(), done.jump)
        size, number = load(block, SIZE), load(block, LAYOUT) & (2**ORIGIN_SHIFT - 1)
        layout = load(layouts, number)  # its width, its count of pointers, and their places

        def follow_row(row: Word) -> None:
            start = block + row * load(layout) * 8
            times(load(layout, 1), lambda at: follow(start + load(layout, at + 2) * 8))

        branch(number, lambda: times(size // load(layout), follow_row))
        store(TABLE, TOP, block + size * 8)

    done = Label()
    store(TABLE, TOP, new)  # how far the copies have been scanned
    follow(TABLE + 8 * ROOT)
    follow(TABLE + 8 * KEPT)
    done.follow(lambda: loop(scan))
    done.land()
    store(TABLE, START, new)
    store(TABLE, SPARE, old)
