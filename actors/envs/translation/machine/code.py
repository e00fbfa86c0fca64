"""The function being written, as LLVM's text. Every value in it is made of 64-bit words."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .kinds import Kind, Site


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int


class UntranslatableError(Exception):
    """Something cannot be given Python's meaning. `remedy` says what to write instead."""

    def __init__(self, cause: str, remedy: str = "", place: Place | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.place = cause, remedy, place or code.place


class UnreachableError(Exception):
    """The path that was being written has ended, in a jump or a trap."""


def _instruction(name: str, is_reflected: bool = False) -> Callable[["Reg", "Word"], "Word"]:
    """The method of `Reg` that writes this instruction, unless a constant operand settles it."""
    neutral = None if is_reflected else {"add": 0, "sub": 0, "or": 0, "xor": 0, "mul": 1}.get(name)

    def write(ours: "Reg", other: "Word") -> "Word":
        if other == neutral:
            return ours
        if other == 0 and name in ("mul", "and"):
            return 0
        a, b = (other, ours) if is_reflected else (ours, other)
        return Reg(code.write(f"{name} i64 {a:d}, {b:d}"))

    return write


class Reg:
    """A word that is known only when the code runs. Its operators write instructions."""

    __slots__ = "double", "flag", "name"

    def __init__(self, name: str, double: str = "", flag: str = "") -> None:
        self.name, self.double, self.flag = name, double, flag  # it may be had in other types

    def __format__(self, _spec: str) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a register has no value yet")

    __add__ = __radd__ = _instruction("add")
    __mul__ = __rmul__ = _instruction("mul")
    __and__ = __rand__ = _instruction("and")
    __or__ = __ror__ = _instruction("or")
    __xor__ = __rxor__ = _instruction("xor")
    __sub__, __rsub__ = _instruction("sub"), _instruction("sub", is_reflected=True)
    __lshift__, __rshift__ = _instruction("shl"), _instruction("ashr")
    # As in C, and so for operands that are not negative.
    __floordiv__, __rfloordiv__ = _instruction("sdiv"), _instruction("sdiv", is_reflected=True)
    __mod__, __rmod__ = _instruction("srem"), _instruction("srem", is_reflected=True)

    def __lt__(self, other: "Word") -> "Reg":
        return of_flag(f"icmp slt i64 {self}, {other:d}")

    def __le__(self, other: "Word") -> "Reg":
        return of_flag(f"icmp sle i64 {self}, {other:d}")

    def __gt__(self, other: "Word") -> "Reg":
        return of_flag(f"icmp sgt i64 {self}, {other:d}")

    def __ge__(self, other: "Word") -> "Reg":
        return of_flag(f"icmp sge i64 {self}, {other:d}")


Word = int | Reg


class Block:
    """Instructions that run in a row."""

    def __init__(self, name: str) -> None:
        self.name, self.lines, self.is_kept = name, list[str](), True


class Facts:
    """What one pass over the user's code leaves to the next."""

    def __init__(self) -> None:
        self.tags: dict[Hashable, int] = {}  # by family
        self.paths: dict[Hashable, int] = {}  # each names a place in the inlined code
        self.sites: dict[Hashable, Site] = {}
        self.loops: dict[Hashable, dict[Any, Kind]] = {}  # the variables that each one changes
        self.remembered: dict[Hashable, Any] = {}
        # For each layout of a block: the words of a row, and the places of its pointers.
        self.layouts: dict[tuple[int, ...], int] = {(1,): 0}
        self.symbols: dict[str, int] = {}  # the addresses of the C functions that are called
        self.callbacks: list[Callable[..., Any]] = []

    def tag_of(self, family: Hashable) -> int:
        """The number by which an `Either` says that it holds this family."""
        return self.tags.setdefault(family, len(self.tags) + 1)


class Code:
    """The instructions so far, and the state of the path that is being written."""

    place: Place | None = None

    def begin(self, facts: Facts) -> None:
        """Start a function, with what is known so far."""
        self.facts, self.count = facts, 0
        self.blocks: list[Block] = []
        self.declarations: dict[str, str] = {}
        self.subroutines: dict[str, str] = {}  # their texts, by name
        self.stack: list[str] = []  # the instructions that reserve room there
        self.traps: dict[tuple[Place | None, str], int] = {}
        self.variables: dict[Any, dict[str, Any]] = {}  # by frame; replaced, and never changed
        self.handlers: tuple[Any, ...] = ()  # of the `try` statements around, innermost first
        self.place = None
        self.last_failure: tuple[Place | None, Any] = None, "a loop never ends"  # if certain
        self.path = 0
        self.node: Hashable = None
        self.depth = 0  # of the calls around
        self.enter(self.new_block())

    def name(self) -> str:
        """A new register's name."""
        self.count += 1
        return f"%v{self.count}"

    def write(self, instruction: str) -> str:
        """Add an instruction. Returns the name of its result."""
        self.count += 1
        self.lines.append(f"%v{self.count} = {instruction}")
        return f"%v{self.count}"

    def new_block(self) -> Block:
        """Add a block that nothing leads to yet."""
        self.count += 1
        self.blocks.append(block := Block(f"b{self.count}"))
        return block

    def enter(self, block: Block) -> None:
        """Write to this block from now on."""
        self.block, self.lines = block, block.lines

    def here(self, *details: Hashable) -> int:
        """A number for the present place in the inlined code, which is the same in every pass."""
        paths = self.facts.paths
        return paths.setdefault((self.path, self.node, details), len(paths) + 1)

    def mark(self) -> Callable[[], None]:
        """Returns a function that takes back all that is written from now on."""
        block, lines, blocks = self.block, len(self.lines), len(self.blocks)
        state = self.variables, self.handlers, self.place, self.path, self.node, self.depth

        def take_back() -> None:
            for dropped in self.blocks[blocks:]:
                dropped.is_kept = False
            del self.blocks[blocks:], block.lines[lines:]
            self.variables, self.handlers, self.place, self.path, self.node, self.depth = state
            self.enter(block)

        return take_back


# Operators need to find the function that they write to, so there is one, and a lock around it.
code = Code()


def of_flag(instruction: str) -> Reg:
    """The word, 0 or 1, of an instruction whose result is one bit."""
    flag = code.write(instruction)
    return Reg(code.write(f"zext i1 {flag} to i64"), flag=flag)


def of_double(instruction: str) -> Reg:
    """The word of an instruction whose result is a double."""
    double = code.write(instruction)
    return Reg(code.write(f"bitcast double {double} to i64"), double=double)


def as_flag(word: Word) -> str:
    """A word as an operand of one bit."""
    if not isinstance(word, Reg):
        return "true" if word else "false"
    return word.flag or code.write(f"icmp ne i64 {word}, 0")


def as_double(word: Word) -> str:
    """A word as an operand that is a double."""
    if not isinstance(word, Reg):
        return f"0x{word % 2**64:016X}"
    return word.double or code.write(f"bitcast i64 {word} to double")


def same(a: Word, b: Word) -> Word:
    """1 if two words are equal."""
    if a is b or not (isinstance(a, Reg) or isinstance(b, Reg)):
        return int(a == b)
    return of_flag(f"icmp eq i64 {a:d}, {b:d}")


def below(a: Word, b: Word) -> Word:
    """1 if 0 <= a < b."""
    if isinstance(a, Reg) or isinstance(b, Reg):
        return of_flag(f"icmp ult i64 {a:d}, {b:d}")
    return int(0 <= a < b)


def select(condition: Word, a: Word, b: Word) -> Word:
    """`a if condition else b`."""
    if a == b:
        return a
    if not isinstance(condition, Reg):
        return a if condition else b
    return Reg(code.write(f"select i1 {as_flag(condition)}, i64 {a:d}, i64 {b:d}"))


def pointer(base: Word, offset: Word = 0) -> str:
    """The operand that points so many bytes after an address."""
    start = code.write(f"inttoptr i64 {base:d} to ptr")
    return start if offset == 0 else code.write(f"getelementptr i8, ptr {start}, i64 {offset:d}")


def load(base: Word, index: Word = 0) -> Reg:
    """The word that lies `index` words after an address."""
    return Reg(code.write(f"load i64, ptr {pointer(base, index * 8)}"))


def store(base: Word, index: Word, word: Word) -> None:
    """Write a word `index` words after an address."""
    code.lines.append(f"store i64 {word:d}, ptr {pointer(base, index * 8)}")


def scratch(words: Sequence[Word]) -> Reg:
    """The address of these words on the stack."""
    name = code.name()
    code.stack.append(f"{name} = alloca i64, i64 {len(words)}")
    address = Reg(code.write(f"ptrtoint ptr {name} to i64"))
    for index, word in enumerate(words):
        store(address, index, word)
    return address


def call(name: str, result: str, *arguments: str) -> str:
    """The instruction that calls a function. Each argument is a type and an operand."""
    types = ", ".join(argument.partition(" ")[0] for argument in arguments)
    code.declarations[name] = f'declare {result} @"{name}"({types})'
    return f'call {result} @"{name}"({", ".join(arguments)})'


def call_c(name: str, address: int, result: str, *arguments: str) -> str:
    """The instruction that calls a C function, under a name that LLVM takes for no other."""
    code.facts.symbols[f"yimpala.{name}"] = address
    return call(f"yimpala.{name}", result, *arguments)


def move_bytes(target: Word, source: Word, count: Word) -> None:
    """Copy bytes between places that may overlap."""
    places = f"ptr {pointer(target)}", f"ptr {pointer(source)}"
    code.lines.append(call("llvm.memmove.p0.p0.i64", "void", *places, f"i64 {count:d}", "i1 0"))


def clear_bytes(target: Word, count: Word) -> None:
    """Set bytes to zero."""
    arguments = f"ptr {pointer(target)}", "i8 0", f"i64 {count:d}", "i1 0"
    code.lines.append(call("llvm.memset.p0.i64", "void", *arguments))
