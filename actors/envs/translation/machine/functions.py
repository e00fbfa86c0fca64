"""Functions in LLVM's text. Each takes the table and a word, and gives 0 or a trap's number."""

from collections.abc import Callable

from .code import Reg, UnreachableError, Word, as_flag, code
from .heap import HEAP_BYTES, START, TABLE, TOP

ARGUMENT = Reg("%count")


def _hand_over_heap() -> None:
    top = code.write("load i64, ptr %top")
    code.lines.append(f"store i64 {top}, ptr %top.home")


def finished_text(name: str, returns: bool = True) -> str:
    """End the present function, and give its text. It `returns` unless all its paths trap."""
    if returns:
        _hand_over_heap()
        code.lines.append("ret i64 0")
    lines = [
        f"define i64 @{name}(i64 {TABLE}, i64 {ARGUMENT}) nounwind {{",
        *code.stack,
        "%top = alloca i64",
        f"%home = inttoptr i64 {TABLE} to ptr",
        f"%top.home = getelementptr i64, ptr %home, i64 {TOP}",
        f"%start.home = getelementptr i64, ptr %home, i64 {START}",
        "%begin = load i64, ptr %top.home",
        "store i64 %begin, ptr %top",
        "%start = load i64, ptr %start.home",
        f"%limit = add i64 %start, {HEAP_BYTES}",
        f"br label %{code.blocks[0].name}",
    ]
    for block in code.blocks:
        lines += f"{block.name}:", *block.lines
    lines += (f"trap{number}: ret i64 {number}" for number in code.traps.values())
    return "\n".join([*lines, "}"])


def write_subroutine(name: str, body: Callable[[], None]) -> None:
    """Write another function meanwhile. It sees none of this one's variables or handlers."""
    take_back, blocks, stack = code.mark(), code.blocks, code.stack
    code.blocks, code.stack, code.variables, code.handlers = [], [], {}, ()
    code.enter(code.new_block())
    try:
        body()
        code.subroutines[name] = finished_text(name)
    except UnreachableError:
        code.subroutines[name] = finished_text(name, returns=False)
    finally:
        code.blocks, code.stack = blocks, stack
        take_back()


def call_subroutine(name: str, argument: Word) -> None:
    """Call a subroutine. If it traps, so does the present function."""
    _hand_over_heap()
    trap = Reg(code.write(f"call i64 @{name}(i64 {TABLE}, i64 {argument:d})"))
    trapped, after = code.new_block(), code.new_block()
    code.lines.append(f"br i1 {as_flag(trap)}, label %{trapped.name}, label %{after.name}")
    trapped.lines.append(f"ret i64 {trap}")
    code.enter(after)
    top = code.write("load i64, ptr %top.home")
    code.lines.append(f"store i64 {top}, ptr %top")
