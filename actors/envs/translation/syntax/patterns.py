"""Translates the `match` statement."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..machine.code import UntranslatableError, Word, code, same
from ..machine.flow import Label, assign, branch, fail, is_among, split
from ..machine.kinds import PYTHON_NUMBERS, is_present
from ..machine.values import Value, const, narrowed
from ..operations.converting import count_of, is_sequence
from ..operations.fields import is_object
from ..state.objects import CONTAINERS
from . import operators
from .attributes import find_attribute
from .calls import call_idiom
from .conditions import choose
from .frames import Frame, evaluate, execute
from .iteration import unpacked
from .refusals import check_usable

_MATCH_THEMSELVES = PYTHON_NUMBERS | CONTAINERS | {str, bytes}  # as in `case int(count)`


def _go_on_if(condition: Word, miss: Label) -> None:
    branch(condition ^ 1, miss.jump)


def _match_pattern(pattern: Any, subject: Value, frame: Frame, miss: Label) -> None:
    """Go on if a pattern matches, and otherwise jump. Its names' values are kept aside."""
    frame.at(pattern)
    match pattern:
        case ast.MatchValue(value):
            is_equal = operators.binary("eq", subject, evaluate(value, frame))
            _go_on_if(operators.truth(is_equal), miss)
        case ast.MatchSingleton(value):
            _go_on_if(operators.identical(subject, const(value)), miss)
        case ast.MatchAs(name=name) | ast.MatchStar(name):
            if inner := getattr(pattern, "pattern", None):
                _match_pattern(inner, subject, frame, miss)
            if name:
                assign(frame.key, f"<{name}>", subject)
        case ast.MatchOr(patterns):
            _first_match(patterns, lambda x, no: _match_pattern(x, subject, frame, no), miss.jump)
        case ast.MatchClass():
            split(subject, lambda one: _match_class(pattern, one, frame, miss))
        case ast.MatchSequence(patterns):
            split(subject, lambda one: _match_sequence(patterns, one, frame, miss))
        case _:
            raise UntranslatableError("it matches a dict against a pattern", "Use `if`")


def _match_class(pattern: ast.MatchClass, subject: Value, frame: Frame, miss: Label) -> None:
    cls = evaluate(pattern.cls, frame)
    _go_on_if(call_idiom(isinstance, subject, cls).word, miss)
    if cls.constant in _MATCH_THEMSELVES and len(pattern.patterns) == 1:
        _match_pattern(pattern.patterns[0], subject, frame, miss)
        return
    names = [*getattr(cls.constant, "__match_args__", ())[: len(pattern.patterns)]]
    if len(names) < len(pattern.patterns):
        fail(TypeError)
    inners = *pattern.patterns, *pattern.kwd_patterns
    for name, inner in zip((*names, *pattern.kwd_attrs), inners, strict=True):
        frame.at(inner)
        part = find_attribute(subject, name)
        _go_on_if(is_among(part, is_present), miss)
        _match_pattern(inner, narrowed(part, is_present), frame, miss)


def _match_sequence(patterns: Sequence[Any], subject: Value, frame: Frame, miss: Label) -> None:
    check_usable(subject)
    if issubclass(subject.cls, Sequence) and is_object(subject):
        raise UntranslatableError("it matches its own sequence against a pattern", "Use `if`")
    _go_on_if(is_sequence(subject), miss)
    star = next((at for at, x in enumerate(patterns) if isinstance(x, ast.MatchStar)), None)
    count = count_of(subject)
    _go_on_if(same(count, len(patterns)) if star is None else count >= len(patterns) - 1, miss)
    for inner, item in zip(patterns, unpacked(subject, len(patterns), star).fields, strict=True):
        _match_pattern(inner, item, frame, miss)


def _first_match(
    cases: Sequence[Any], attempt: Callable[[Any, Label], None], otherwise: Callable[[], None]
) -> None:
    """Attempt each case in turn, until one does not jump to the label that it is given."""
    end = Label()

    def in_turn() -> None:
        for case in cases:
            miss = Label()
            end.follow(functools.partial(attempt, case, miss))
            miss.land()
        otherwise()

    end.follow(in_turn)
    end.land()


def match_statement(node: ast.Match, frame: Frame) -> None:
    """Translate a `match` statement."""
    subject = evaluate(node.subject, frame)

    def attempt(case: ast.match_case, miss: Label) -> None:
        _match_pattern(case.pattern, subject, frame, miss)
        for part in ast.walk(case.pattern):  # only a whole match binds them
            if isinstance(part, ast.MatchAs | ast.MatchStar) and part.name:
                frame.bind(part.name, code.variables[frame.key][f"<{part.name}>"])
        if case.guard:
            choose(case.guard, frame, lambda: None, miss.jump)
        execute(case.body, frame)

    _first_match(node.cases, attempt, lambda: None)
