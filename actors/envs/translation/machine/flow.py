"""Control flow: branches, loops, a case for each kind of a value, and leaving it to Python.

A trap ends the translated code, and Python repeats the rollout. So it stands for an exception that
nothing catches, and for any rare case in which the two could differ.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from .code import Block, Reg, UnreachableError, UntranslatableError, Word, as_flag, code, same
from .kinds import NEVER, Either, Kind, Record, changes, join, options_of
from .values import NONE, UNSET, Value, narrowed, option_of, record, tag_of, words_as

Variables = dict[Any, dict[str, Value]]
Failure = type[BaseException] | str  # the exception that Python raises, or else what happened
_MOST_TRIES, _MOST_FAMILIES, _MOST_WORDS = 12, 512, 2048


class Label:
    """A place where paths meet. Each brings its variables and a value."""

    def __init__(self) -> None:
        self._edges: list[tuple[Block, Variables, Value]] = []

    def jump(self, value: Value = NONE) -> NoReturn:
        """End the present path here."""
        self._add(value)
        raise UnreachableError

    def follow(self, path: Callable[[], Value | None]) -> None:
        """Write a path, which ends here unless it jumps elsewhere."""
        before = code.handlers, code.place, code.path, code.node, code.depth
        try:
            self._add(path() or NONE)
        except UnreachableError:
            pass
        finally:
            code.handlers, code.place, code.path, code.node, code.depth = before

    def land(self) -> Value:
        """Go on from here. Returns the value that the paths bring."""
        edges = [edge for edge in self._edges if edge[0].is_kept]
        if not edges:
            raise UnreachableError
        if len(edges) == 1:
            block, code.variables, value = edges[0]
            code.enter(block)
            return value
        blocks, states, values = zip(*edges, strict=True)
        code.enter(code.new_block())
        for block in blocks:
            block.lines.append(f"br label %{code.block.name}")
        code.variables = _merged_variables(blocks, states)
        return _merged(blocks, values)

    def go_on(self, path: Callable[[], Value | None]) -> Value | None:
        """Write a path that starts here."""
        self.land()
        return path()

    def _add(self, value: Value) -> None:
        # In a block of its own, which is dropped if this path is taken back.
        own = code.new_block()
        code.lines.append(f"br label %{own.name}")
        self._edges.append((own, code.variables, value))


def _merged_variables(blocks: Sequence[Block], states: Sequence[Variables]) -> Variables:
    merged = {}
    for frame, first in states[0].items():
        others: list[Any] = [state.get(frame) for state in states]
        if all(other is first for other in others):
            merged[frame] = first
        elif None not in others:  # or else some path has left that function
            names = {name: None for other in others for name in other}
            merged[frame] = {
                name: _merged(blocks, [other.get(name, UNSET) for other in others])
                for name in names
            }
    return merged


def _merged(blocks: Sequence[Block], values: Sequence[Value]) -> Value:
    first, kind = values[0], values[0].kind
    if all(value is first for value in values):
        return first
    for value in values:
        kind = join(kind, value.kind)
    changes.settle()
    columns = zip(*[words_as(value, kind) for value in values], strict=True)
    return Value(kind, [_phi(blocks, column) for column in columns])


def _phi(blocks: Sequence[Block], words: Sequence[Word]) -> Word:
    if words.count(words[0]) == len(words):
        return words[0]
    return Reg(code.write(f"phi i64 {_arrivals(blocks, words)}"))


def _arrivals(blocks: Iterable[Block], words: Iterable[Word]) -> str:
    return ", ".join([f"[{w:d}, %{b.name}]" for b, w in zip(blocks, words, strict=True)])


def _paths(blocks: Sequence[Block], paths: Sequence[Callable[[], Value | None]]) -> Value:
    end, variables = Label(), code.variables
    for block, path in zip(blocks, paths, strict=True):
        code.enter(block)
        code.variables = variables
        end.follow(path)
    return end.land()


def branch(
    condition: Word,
    then: Callable[[], Value | None],
    otherwise: Callable[[], Value | None] = lambda: None,
) -> Value:
    """Write one of two paths, or both if the condition is known only when the code runs."""
    if not isinstance(condition, Reg):
        return (then() if condition else otherwise()) or NONE
    blocks = code.new_block(), code.new_block()
    code.lines.append(
        f"br i1 {as_flag(condition)}, label %{blocks[0].name}, label %{blocks[1].name}"
    )
    return _paths(blocks, (then, otherwise))


def switch(word: Word, cases: dict[int, Callable[[], Value | None]]) -> Value:
    """Write a path for each value of a word, which must have one of them."""
    if not isinstance(word, Reg):
        return cases[word]() or NONE
    blocks = [code.new_block() for _ in cases]
    arms = [f"i64 {case}, label %{block.name}" for case, block in zip(cases, blocks, strict=True)]
    code.lines.append(f"switch i64 {word}, label %{blocks[0].name} [{' '.join(arms[1:])}]")
    return _paths(blocks, list(cases.values()))


def split(value: Value, use: Callable[[Value], Value | None]) -> Value:
    """Write `use` once for each family that a value may be of."""
    if type(value.kind) is not Either:
        return use(value) or NONE
    if value.kind is NEVER:
        fail("a value was read that nothing has written")

    def case(option: Kind) -> Callable[[], Value | None]:
        def path() -> Value | None:
            code.path = code.here(option.family)
            return use(option_of(value, option))

        return path

    cases = {code.facts.tag_of(option.family): case(option) for option in options_of(value.kind)}
    return switch(value.words[0], cases)


def split_all(values: Sequence[Value], use: Callable[..., Value | None]) -> Value:
    """Write `use(*values)` once for each combination of their families."""
    at = next((at for at, value in enumerate(values) if type(value.kind) is Either), None)
    if at is None:
        return use(*values) or NONE
    before, after = values[:at], values[at + 1 :]
    return split(values[at], lambda one: split_all([*before, one, *after], use))


def split_fields(value: Value, use: Callable[[Value], Value | None]) -> Value:
    """Write `use` for a value of which no part, however deep in tuples and slices, is mixed."""

    def for_one(one: Value) -> Value | None:
        if type(one.kind) is not Record or not issubclass(one.cls, tuple | slice):
            return use(one)
        return with_rest(one.cls, [], one.fields)

    def with_rest(cls: type, done: list[Value], rest: list[Value]) -> Value | None:
        if not rest:
            return use(record(cls, done))
        return split_fields(rest[0], lambda field: with_rest(cls, [*done, field], rest[1:]))

    return split(value, for_one)


def is_among(value: Value, keep: Callable[[Kind], bool]) -> Word:
    """1 if a value is of one of the options that `keep` accepts."""
    options = options_of(value.kind)
    kept = [option for option in options if keep(option)]
    if len(kept) in (0, len(options)):
        return int(bool(kept))
    found: Word = 0
    for option in kept:
        found = found | same(tag_of(value), code.facts.tag_of(option.family))
    return found


def only(value: Value, keep: Callable[[Kind], bool], failure: Failure) -> Value:
    """A value that must be of one of the options that `keep` accepts."""
    require(is_among(value, keep), failure)
    return narrowed(value, keep)


def handler_of(failure: Failure) -> Label | None:
    """Where the innermost `except` that catches a failure begins."""
    if isinstance(failure, str):
        return None
    handlers: Sequence[tuple[Any, Label]] = code.handlers
    for caught, label in handlers:
        if issubclass(failure, caught):
            # These two also stand for an operation that has no translation, which Python may have.
            is_doubtful = failure in (TypeError, AttributeError) and issubclass(Exception, caught)
            return None if is_doubtful else label
    return None


def _trap_for(failure: Failure) -> str:
    reason = failure if isinstance(failure, str) else f"it raises {failure.__name__}"
    return f"label %trap{code.traps.setdefault((code.place, reason), len(code.traps) + 1)}"


def fail(failure: Failure) -> NoReturn:
    """End the path in the handler of an exception or, without one, in a trap."""
    if handler := handler_of(failure):
        handler.jump()
    code.lines.append(f"br {_trap_for(failure)}")
    code.last_failure = code.place, failure
    raise UnreachableError


def require(condition: Word, failure: Failure) -> None:
    """Fail unless the condition holds."""
    if not isinstance(condition, Reg) or handler_of(failure):
        branch(condition, lambda: None, lambda: fail(failure))
        return
    flag, after = as_flag(condition), code.new_block()
    code.lines.append(f"br i1 {flag}, label %{after.name}, {_trap_for(failure)}, !prof !0")
    code.enter(after)


def assign(frame: Any, name: str, value: Value) -> None:
    """Give a variable a value, on the present path."""
    code.variables = {**code.variables, frame: {**code.variables[frame], name: value}}


class _Head:
    """The first block of a loop, with a register for each word that changes between rounds."""

    def __init__(self, firsts: Sequence[Word]) -> None:
        self._blocks, self._columns = [code.block], [[first] for first in firsts]
        self._block = code.new_block()
        code.lines.append(f"br label %{self._block.name}")
        self.words = [Reg(code.name()) for _ in firsts]
        code.enter(body := code.new_block())
        self._jump = f"br label %{body.name}"
        self._write()

    def go_round(self, words: Sequence[Word]) -> None:
        """End the present path with a jump back."""
        self._blocks.append(code.block)
        for column, word in zip(self._columns, words, strict=True):
            column.append(word)
        code.lines.append(f"br label %{self._block.name}")
        self._write()

    def _write(self) -> None:
        arrivals = (_arrivals(self._blocks, column) for column in self._columns)
        phis = [f"{reg} = phi i64 {x}" for reg, x in zip(self.words, arrivals, strict=True)]
        self._block.lines[:] = [*phis, self._jump]


def repeat(count: Word, body: Callable[..., Any], *firsts: Word) -> Sequence[Word]:
    """Write a counted loop over words. `body(index, *words)` gives the next round's words."""
    if not isinstance(count, Reg) and count < 2:
        return (body(0, *firsts) or ()) if count == 1 else firsts
    head = _Head([0, *firsts])
    index, *words = head.words
    inside, after, variables = code.new_block(), code.new_block(), code.variables
    code.lines.append(f"br i1 {as_flag(index < count)}, label %{inside.name}, label %{after.name}")
    code.enter(inside)
    with contextlib.suppress(UnreachableError):
        following = body(index, *words) or ()
        head.go_round([index + 1, *following])
    code.enter(after)
    code.variables = variables
    return words


def times(count: Word, body: Callable[[Word], object]) -> None:
    """Write a counted loop that carries nothing from round to round."""

    def one_round(index: Word) -> None:
        body(index)

    repeat(count, one_round)


def loop(body: Callable[[Reg], object]) -> NoReturn:
    """Write a loop that only a jump leaves. `body` is given the number of the round.

    The variables that it changes, and their kinds, are found by writing it until they hold still.
    """
    carried = code.facts.loops.setdefault(code.here("loop"), {})
    for _ in range(_MOST_TRIES):
        take_back, frames = code.mark(), code.variables
        for (frame, name), kind in list(carried.items()):
            if frame in frames:
                carried[frame, name] = join(kind, frames[frame].get(name, UNSET).kind)
        kinds = {key: kind for key, kind in carried.items() if key[0] in frames}
        changes.settle()
        head = _Head([0, *_carried_words(kinds)])
        count, *words = head.words
        for (frame, name), kind in kinds.items():
            assign(frame, name, Value(kind, words[: kind.width]))
            del words[: kind.width]
        started = code.variables
        body(count)
        if not _widen_carried(carried, started):
            head.go_round([count + 1, *_carried_words(kinds)])
            raise UnreachableError
        take_back()
    raise UntranslatableError("a variable gets a new type in each round of a loop", "Use a list")


def check_size(kind: Kind) -> None:
    """Refuse a kind that doubles each time that it is widened, before that takes long."""
    if kind.width > _MOST_WORDS or (type(kind) is Either and len(kind.options) > _MOST_FAMILIES):
        raise UntranslatableError("a text or a nested tuple keeps growing", "Use a list")


def _carried_words(kinds: dict[Any, Kind]) -> list[Word]:
    values = (code.variables[frame].get(name, UNSET) for frame, name in kinds)
    return [w for x, kind in zip(values, kinds.values(), strict=True) for w in words_as(x, kind)]


def _widen_carried(carried: dict[Any, Kind], started: Variables) -> bool:
    """Make room for what a round has assigned. Returns whether any was needed."""
    is_widened = False
    for frame, before in started.items():
        if code.variables[frame] is before:
            continue
        for name, value in code.variables[frame].items():
            if value is not before.get(name):
                known = carried.get((frame, name))
                carried[frame, name] = join(known or NEVER, value.kind)
                check_size(carried[frame, name])
                is_widened |= carried[frame, name] is not known
    return is_widened
