"""Translates statements."""

import ast
import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..machine.code import UntranslatableError, code, same
from ..machine.flow import Label, branch, fail, loop, split
from ..machine.values import NONE, UNSET, Value, const, record
from ..operations.converting import count_of, is_sequence, member_of
from ..state.objects import Opaque
from . import operators
from .attributes import find_attribute, present, set_attribute, set_own_attribute
from .calls import call, call_idiom
from .expressions import OPERATORS, Assignment, choose, function_value
from .frames import Frame, evaluate, execute, handles
from .iteration import NotFixedError, in_any_order, iterate, unpacked


def _assign(target: Any, value: Value, frame: Frame) -> None:
    if isinstance(target, ast.Name):
        frame.bind(target.id, value)
    elif isinstance(target, ast.Attribute):
        thing = evaluate(target.value, frame)
        frame.at(target)
        set_attribute(thing, frame.mangled(target.attr), value)
    elif isinstance(target, ast.Subscript):
        thing, index = evaluate(target.value, frame), evaluate(target.slice, frame)
        frame.at(target)
        operators.set_item(thing, index, value)
    else:
        frame.at(target)
        stars = [at for at, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
        items = unpacked(value, len(target.elts), stars[0] if stars else None)
        for part, item in zip(target.elts, items.fields, strict=True):
            _assign(part.value if isinstance(part, ast.Starred) else part, item, frame)


@handles(Assignment)
def _assignment(node: Assignment, frame: Frame) -> None:
    _assign(node.target, node.value, frame)


@handles(ast.Assign, ast.AnnAssign)
def _assign_statement(node: Any, frame: Frame) -> None:
    if node.value:
        value = evaluate(node.value, frame)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            _assign(target, value, frame)


@handles(ast.AugAssign)
def _augment(node: ast.AugAssign, frame: Frame) -> None:
    target = node.target

    def updated(old: Value) -> Value:
        other = evaluate(node.value, frame)
        frame.at(node)
        result = operators.in_place(OPERATORS[type(node.op)], old, other)
        code.node = node.op, node
        return result

    if isinstance(target, ast.Name):
        frame.bind(target.id, updated(frame.lookup(target.id)))
    elif isinstance(target, ast.Attribute):
        thing, name = evaluate(target.value, frame), frame.mangled(target.attr)
        frame.at(target)
        set_attribute(thing, name, updated(present(find_attribute(thing, name))))
    else:
        thing, index = evaluate(target.value, frame), evaluate(target.slice, frame)
        frame.at(target)
        operators.set_item(thing, index, updated(operators.get_item(thing, index)))


@handles(ast.Delete)
def _delete(node: ast.Delete, frame: Frame) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            thing, index = evaluate(target.value, frame), evaluate(target.slice, frame)
            frame.at(target)
            operators.delete_item(thing, index)
        elif isinstance(target, ast.Attribute):
            owner, name = evaluate(target.value, frame), frame.mangled(target.attr)
            present(find_attribute(owner, name))
            split(owner, functools.partial(set_own_attribute, name=name, value=UNSET))
        else:
            _assign(target, UNSET, frame)


@handles(ast.Expr)
def _expression(node: ast.Expr, frame: Frame) -> None:
    if not isinstance(node.value, ast.Constant):
        evaluate(node.value, frame)


@handles(ast.Pass, ast.Nonlocal, ast.Global)
def _nothing(node: Any, frame: Frame) -> None:
    pass


@handles(ast.FunctionDef)
def _define(node: ast.FunctionDef, frame: Frame) -> None:
    decorators = [evaluate(decorator, frame) for decorator in node.decorator_list]
    function = function_value(node, frame)
    for decorator in reversed(decorators):
        function = call(decorator, [function])
    frame.bind(node.name, function)


@handles(ast.Import, ast.ImportFrom)
def _import(node: ast.Import | ast.ImportFrom, frame: Frame) -> None:
    def module(name: str) -> Value:
        try:
            return const(importlib.import_module(name, frame.namespace.get("__package__")))
        except ImportError:
            fail(ImportError)

    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            home = module("." * node.level + (node.module or ""))
            frame.bind(alias.asname or alias.name, present(find_attribute(home, alias.name)))
        else:
            whole, top = module(alias.name), alias.name.partition(".")[0]
            frame.bind(alias.asname or top, whole if alias.asname else module(top))


@handles(ast.If)
def _if(node: ast.If, frame: Frame) -> None:
    choose(node.test, frame, lambda: execute(node.body, frame), lambda: execute(node.orelse, frame))


@handles(ast.Assert)
def _assert(node: ast.Assert, frame: Frame) -> None:
    choose(node.test, frame, lambda: None, lambda: fail(AssertionError))


@handles(ast.Raise)
def _raise(node: ast.Raise, frame: Frame) -> None:
    raised = node.exc and evaluate(
        node.exc.func if isinstance(node.exc, ast.Call) else node.exc, frame
    )
    is_known = raised and raised.is_constant and isinstance(raised.constant, type)
    fail(raised.constant if raised and is_known else "it raises an exception")


@contextlib.contextmanager
def _within(frame: Frame, entry: Any) -> Iterator[None]:
    frame.around.append(entry)
    try:
        yield
    finally:
        frame.around.pop()


def _loop_body(node: ast.For | ast.While, frame: Frame, done: Label) -> None:
    following = Label()
    with _within(frame, (done, following)):
        following.follow(lambda: execute(node.body, frame))
    following.land()


def _only_marks(body: Sequence[Any]) -> bool:
    """Whether a loop only sets entries to a constant, as in `for cell in walls: grid[cell] = 1`."""
    match body:
        case [ast.Assign([ast.Subscript(ast.Name(table), index)], ast.Constant())]:
            parts = list(ast.walk(index))
            return not any(isinstance(x, ast.Call) or getattr(x, "id", "") == table for x in parts)
    return False


@handles(ast.For)
def _for(node: ast.For, frame: Frame) -> None:
    done, items = Label(), evaluate(node.iter, frame)

    def body(item: Value) -> None:
        _assign(node.target, item, frame)
        _loop_body(node, frame, done)

    def whole() -> None:
        frame.at(node)
        iterate(in_any_order(items) if _only_marks(node.body) else items, body, frame.is_unrolled)
        execute(node.orelse, frame)

    done.follow(whole)
    done.land()


@handles(ast.While)
def _while(node: ast.While, frame: Frame) -> None:
    if frame.is_unrolled:
        raise NotFixedError
    done = Label()

    def finish() -> None:
        execute(node.orelse, frame)
        done.jump()

    def one_round(_count: Any) -> None:
        choose(node.test, frame, lambda: _loop_body(node, frame, done), finish)

    done.follow(lambda: loop(one_round))
    done.land()


def _leave(frame: Frame, is_return: bool) -> Any:
    """Run each `finally` on the way out of a function or a loop. Returns the loop's labels."""
    around = list(frame.around)
    try:
        while frame.around:
            if isinstance(entry := frame.around.pop(), list):
                execute(entry, frame)
            elif not is_return:
                return entry
    finally:
        frame.around[:] = around


@handles(ast.Return)
def _return(node: ast.Return, frame: Frame) -> None:
    value = evaluate(node.value, frame) if node.value else NONE
    _leave(frame, is_return=True)
    frame.exit.jump(value)


@handles(ast.Break, ast.Continue)
def _break(node: ast.Break | ast.Continue, frame: Frame) -> None:
    _leave(frame, is_return=False)[isinstance(node, ast.Continue)].jump()


def _attempt(body: Sequence[Any], frame: Frame, catchers: Sequence[tuple[Any, Label]]) -> None:
    outside, code.handlers = code.handlers, (*catchers, *code.handlers)
    execute(body, frame)
    code.handlers = outside


@handles(ast.Try)
def _try(node: ast.Try, frame: Frame) -> None:
    caught = [evaluate(x.type, frame).constant if x.type else BaseException for x in node.handlers]
    labels, end, outside = [Label() for _ in caught], Label(), code.handlers

    def usual() -> None:
        _attempt(node.body, frame, list(zip(caught, labels, strict=True)))
        execute(node.orelse, frame)

    def handle(handler: ast.ExceptHandler, label: Label) -> None:
        label.land()
        if handler.name:
            frame.bind(handler.name, record(Opaque, [const(0)], BaseException))
        execute(handler.body, frame)

    code.handlers = () if node.finalbody else outside  # what passes a `finally` is left to Python
    with _within(frame, node.finalbody):
        end.follow(usual)
        for handler, label in zip(node.handlers, labels, strict=True):
            end.follow(functools.partial(handle, handler, label))
    code.handlers = outside
    end.land()
    execute(node.finalbody, frame)


@handles(ast.With)
def _with(node: ast.With, frame: Frame) -> None:
    end, catchers = Label(), []
    for item in node.items:
        given = item.context_expr
        maker = evaluate(given.func, frame) if isinstance(given, ast.Call) else NONE
        if maker.is_constant and maker.constant is contextlib.suppress:
            catchers += [(evaluate(x, frame).constant, end) for x in given.args]  # type: ignore[attr-defined]
        elif not (maker.is_constant and maker.constant is np.errstate) or "raise" in ast.unparse(
            given
        ):
            evaluate(given, frame)  # which may name a better cause
            raise UntranslatableError("it uses a `with` statement", "Write it without")
    end.follow(lambda: _attempt(node.body, frame, catchers))
    end.land()


def _match_pattern(pattern: Any, subject: Value, frame: Frame, miss: Label) -> None:
    """Go on if a pattern matches, with its names bound, and otherwise jump."""
    frame.at(pattern)
    match pattern:
        case ast.MatchValue(value):
            is_equal = operators.binary("eq", subject, evaluate(value, frame))
            branch(operators.truth(is_equal) ^ 1, miss.jump)
        case ast.MatchSingleton(value):
            branch(operators.identical(subject, const(value)) ^ 1, miss.jump)
        case ast.MatchAs(inner, name):
            if inner:
                _match_pattern(inner, subject, frame, miss)
            if name:
                frame.bind(name, subject)
        case ast.MatchOr(patterns):
            _first_match(patterns, lambda x, no: _match_pattern(x, subject, frame, no), miss.jump)
        case ast.MatchClass(cls, [], [], []):
            is_one = call_idiom(isinstance, subject, evaluate(cls, frame))
            branch(is_one.word ^ 1, miss.jump)
        case ast.MatchSequence(patterns) if not any(isinstance(x, ast.MatchStar) for x in patterns):

            def for_one(one: Value) -> None:
                branch(same(count_of(one), len(patterns)) ^ 1 if is_sequence(one) else 1, miss.jump)
                for at, inner in enumerate(patterns):
                    _match_pattern(inner, member_of(one, at), frame, miss)

            split(subject, for_one)
        case _:
            raise UntranslatableError("it uses a pattern that has no translation", "Use `if`")


def _first_match(cases: Sequence[Any], attempt: Callable[[Any, Label], None], none: Any) -> None:
    end = Label()

    def from_case(at: int) -> None:
        if at == len(cases):
            none()
            return
        miss = Label()
        end.follow(lambda: attempt(cases[at], miss))
        miss.land()
        from_case(at + 1)

    end.follow(lambda: from_case(0))
    end.land()


@handles(ast.Match)
def _match(node: ast.Match, frame: Frame) -> None:
    subject = evaluate(node.subject, frame)

    def attempt(case: ast.match_case, miss: Label) -> None:
        _match_pattern(case.pattern, subject, frame, miss)
        if case.guard:
            choose(case.guard, frame, lambda: None, miss.jump)
        execute(case.body, frame)

    _first_match(node.cases, attempt, lambda: None)
