"""Translates the test of an `if` as jumps, which keep what it has shown of a variable."""

import ast
import functools
from collections.abc import Callable
from typing import Any, NoReturn

from ..machine.flow import Label, branch, is_among
from ..machine.kinds import Either, Kind
from ..machine.values import Value, narrowed
from .builtins import is_instance
from .frames import Frame, evaluate
from .operators import truth

Path = Callable[[], Value | None]


def _family_test(node: Any, frame: Frame) -> tuple[str, Callable[[Kind], bool]] | None:
    """If a test asks only about the family of a variable: its name, and the families that pass."""
    match node:
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            if _may_narrow(name, frame):
                return name, lambda kind: (kind.cls is type(None)) == isinstance(op, ast.Is)
        case ast.Call(ast.Name("isinstance"), [ast.Name(name), classes], []):
            if _may_narrow(name, frame) and (wanted := evaluate(classes, frame)).is_constant:
                return name, lambda kind: is_instance(kind, wanted.constant)
    return None


def _may_narrow(name: str, frame: Frame) -> bool:
    if name not in frame.scope.names:
        return False
    kind = frame.peek(name).kind
    return type(kind) is Either or kind.is_transient


def _decide_by_family(
    name: str, passes: Callable[[Kind], bool], frame: Frame, yes: Label, no: Label
) -> None:
    value = frame.peek(name)

    def go(label: Label, wanted: bool) -> NoReturn:
        frame.bind(name, narrowed(value, lambda kind: passes(kind) == wanted))
        label.jump()

    branch(is_among(value, passes), lambda: go(yes, True), lambda: go(no, False))


def _decide(node: Any, frame: Frame, yes: Label, no: Label) -> None:
    """End the path in a jump to one label or the other."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        _decide(node.operand, frame, no, yes)
    elif isinstance(node, ast.BoolOp):
        for part in node.values[:-1]:
            undecided = Label()
            labels = (yes, undecided) if isinstance(node.op, ast.Or) else (undecided, no)
            undecided.follow(functools.partial(_decide, part, frame, *labels))
            undecided.land()
        _decide(node.values[-1], frame, yes, no)
    elif test := _family_test(node, frame):
        _decide_by_family(*test, frame, yes, no)
    else:
        value = evaluate(node, frame)
        frame.at(node)
        branch(truth(value), yes.jump, no.jump)


def choose(test: Any, frame: Frame, then: Path, otherwise: Path) -> Value:
    """Write the two paths of an `if`."""
    yes, no, end = Label(), Label(), Label()
    end.follow(lambda: _decide(test, frame, yes, no))
    end.follow(lambda: yes.go_on(then))
    end.follow(lambda: no.go_on(otherwise))
    return end.land()
