"""Translates a function that calls itself, which cannot be inlined, as a subroutine.

The caller puts the function's variables on the stack, with those of the functions around it. The
subroutine writes its result after them, with the variables that `nonlocal` may have changed.
"""

import ast
from collections.abc import Callable, Hashable

from ..machine.code import UntranslatableError, Word, code, load, scratch
from ..machine.flow import assign, fail, require
from ..machine.functions import ARGUMENT, call_subroutine, write_subroutine
from ..machine.heap import load_value, store_value
from ..machine.kinds import NEVER, Cell, Kind, changes
from ..machine.values import UNSET, Value, record, words_as
from .frames import Frame, frames_behind

Inline = Callable[[Frame, dict[str, Value]], Value]
# Wrappers call one method of their base many times over, and are still better inlined.
_MOST_INLINED = 10
_DEEPEST = 900  # by when Python is about to raise RecursionError
_inlined: list[Hashable] = []  # the functions that are being translated, outermost first
_open: "dict[Hashable, _Subroutine]" = {}  # those of them that are subroutines


class _RecursiveError(Exception):
    """The function that is its argument has turned out to call itself."""


def _gathered(places: list[tuple[int, str]]) -> list[Value]:
    return [code.variables[key].get(name, UNSET) for key, name in places]


class _Subroutine:
    """A recursive function, as it is called from one place."""

    def __init__(self, frame: Frame, parameters: list[str]) -> None:
        self._frame, self._parameters, self._name = frame, parameters, f"recursion{frame.key}"
        cells = code.facts.remembered.setdefault(self._name, (Cell(), Cell()))
        self._input: Cell = cells[0]
        self._output: Cell = cells[1]
        around = [outer for outer in frame.outwards()[1:] if outer.key in code.variables]
        self._outer = [
            (outer.key, name)
            for outer in around
            for name in sorted({*outer.scope.names, *code.variables[outer.key]})
        ]
        nodes = ast.walk(frame.outwards()[-1].node)
        shared = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        self._changed = [(key, name) for key, name in self._outer if name in shared]

    def _widened(self, cell: Cell, value: Value) -> Kind:
        if self._frame in frames_behind(value.kind):  # which would read another call's variables
            raise UntranslatableError(
                "a recursive function passes on a function of its own", "Pass values instead"
            )
        cell.widen(value.kind)
        changes.settle()
        return cell.read()

    def arguments(self, variables: dict[str, Value]) -> Value:
        """All that a call passes, as a tuple. Room is made for it."""
        given = [variables[name] for name in self._parameters]
        self._widened(self._input, whole := record(tuple, [*given, *_gathered(self._outer)]))
        return whole

    def write(self, inline: Inline) -> None:
        """Write the subroutine. The first word that it is given is the depth of its call."""

        def body() -> None:
            values = load_value(kind := self._input.read(), ARGUMENT, 1).fields
            code.variables = {key: {} for key, _ in self._outer}
            for place, value in zip(self._outer, values[len(self._parameters) :], strict=True):
                assign(*place, value)
            result = inline(self._frame, dict(zip(self._parameters, values, strict=False)))
            whole = record(tuple, [result, *_gathered(self._changed)])
            store_value(whole, self._widened(self._output, whole), ARGUMENT, 1 + kind.width)

        write_subroutine(self._name, body)

    def call(self, arguments: Value, depth: Word) -> Value:
        """Write a call, and give its result."""
        require(depth < _DEEPEST, "a function calls itself too many times")
        given, returned = self._input.read(), self._output.read()
        words = scratch([depth, *words_as(arguments, given), *[0] * returned.width])
        call_subroutine(self._name, words)
        if returned is NEVER:
            fail("a function calls itself without end")
        result, *changed = load_value(returned, words, 1 + given.width).fields
        for place, value in zip(self._changed, changed, strict=True):
            assign(*place, value)
        return result


def _outermost_call(
    function: Hashable, frame: Frame, variables: dict[str, Value], inline: Inline
) -> Value:
    subroutine = _open[function] = _Subroutine(frame, list(variables))
    try:
        arguments = subroutine.arguments(variables)
        subroutine.write(inline)
    finally:
        del _open[function]
    return subroutine.call(arguments, load(ARGUMENT) + 1 if _open else 0)


def inline_or_call(frame: Frame, variables: dict[str, Value], inline: Inline) -> Value:
    """Translate a call of one of the user's functions, which is inlined unless it is recursive."""
    function = frame.node, frame.parent, frame.function
    if subroutine := _open.get(function):
        return subroutine.call(subroutine.arguments(variables), load(ARGUMENT) + 1)
    if (known := (frame.key, "is recursive")) in code.facts.remembered:
        return _outermost_call(function, frame, variables, inline)
    if (depth := _inlined.count(function)) == _MOST_INLINED:
        raise _RecursiveError(function)
    take_back = code.mark()
    _inlined.append(function)
    try:
        return inline(frame, variables)
    except _RecursiveError as error:
        if depth or error.args[0] != function:
            raise
    finally:
        _inlined.pop()
    take_back()
    code.facts.remembered[known] = True
    return _outermost_call(function, frame, variables, inline)
