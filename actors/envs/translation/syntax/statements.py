"""Translates statements."""

import ast
import contextlib
import functools
import importlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..machine.code import UnreachableError, UntranslatableError, code
from ..machine.flow import Label, fail, handler_of, loop
from ..machine.heap import row_kinds
from ..machine.kinds import Site, options_of
from ..machine.values import NONE, UNSET, Value, const, record
from ..state.objects import SETS
from . import operators
from .attributes import delete_attribute, find_attribute, present, set_attribute
from .calls import call
from .conditions import choose
from .expressions import Assignment, function_value
from .frames import Caught, Frame, evaluate, execute, handles
from .iteration import NotFixedError, in_any_order, iterate, unpacked, with_known_numbers
from .patterns import match_statement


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
        result = operators.in_place(operators.BINARY[type(node.op)], old, other)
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
            delete_attribute(evaluate(target.value, frame), frame.mangled(target.attr))
        elif isinstance(target, ast.Name):
            frame.peek(target.id)
            frame.bind(target.id, UNSET)
        else:
            raise UntranslatableError("it deletes a tuple of things", "Leave out the brackets")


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


def _throw(error: type[BaseException], parts: Sequence[Any], frame: Frame) -> None:
    """Raise an exception. Its parts matter only for their effects, and only if it is caught."""
    if handler_of(error):
        if inspect.isfunction(error.__init__):
            fail(f"it catches {error.__name__}, which has an __init__")
        nodes = (node for part in parts if part for node in ast.walk(part))
        if any(isinstance(node, ast.Call | ast.NamedExpr) for node in nodes):
            take_back = code.mark()
            try:
                for part in filter(None, parts):
                    evaluate(part, frame)
            except UntranslatableError:  # a message is no reason to refuse it
                take_back()
                fail(f"it raises {error.__name__}")
    fail(error)


@handles(ast.Assert)
def _assert(node: ast.Assert, frame: Frame) -> None:
    if __debug__:
        choose(node.test, frame, lambda: None, lambda: _throw(AssertionError, [node.msg], frame))


@handles(ast.Raise)
def _raise(node: ast.Raise, frame: Frame) -> None:
    maker, parts = node.exc, []
    if isinstance(node.exc, ast.Call):
        maker, parts = node.exc.func, [*node.exc.args, *(x.value for x in node.exc.keywords)]
    raised = evaluate(maker, frame) if maker else NONE
    if not (raised.is_constant and isinstance(raised.constant, type)):
        fail("it raises an exception")
    _throw(raised.constant, parts, frame)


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


def _only_marks(node: ast.For, frame: Frame) -> bool:
    """Whether a loop only sets entries to a constant, as in `for cell in walls: grid[cell] = 1`."""
    match node.body:
        case [
            ast.Assign(
                [ast.Subscript(table, index)], ast.Constant() | ast.UnaryOp(_, ast.Constant())
            )
        ]:
            parts = [*ast.walk(table), *ast.walk(index)]
            if any(isinstance(part, ast.Call | ast.NamedExpr) for part in parts):
                return False
            is_read = ast.dump(table) in ast.dump(index)
            # A dict would keep the order.
            return not is_read and _is_grid(table, frame)
    return False


def _is_grid(node: ast.expr, frame: Frame) -> bool:
    """Whether an expression is an array or a list, or else is a row of one that holds such."""
    whole, take_back = node.value if isinstance(node, ast.Subscript) else node, code.mark()
    try:
        kinds = options_of(evaluate(whole, frame).kind)
    except UnreachableError:  # it has the loop's own variable
        return False
    finally:
        take_back()
    lists = [x for x in kinds if whole is not node and isinstance(x, Site) and x.cls is list]
    rows = [row for site in lists for row in options_of(row_kinds(site)[0])]
    return all(kind.cls in (np.ndarray, list) for kind in (*kinds, *rows))


@handles(ast.For)
def _for(node: ast.For, frame: Frame) -> None:
    done, items = Label(), with_known_numbers(evaluate(node.iter, frame), node)

    def body(item: Value) -> None:
        _assign(node.target, item, frame)
        _loop_body(node, frame, done)

    def whole() -> None:
        frame.at(node)
        is_free = _only_marks(node, frame)
        iterate(in_any_order(items) if is_free else items, body, frame.is_unrolled)
        if is_free and any(option.cls in SETS for option in options_of(items.kind)):
            frame.retire(node.target, "it depends on the order of a set", "Sort the set first")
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
                if entry:  # the handlers of its own `try` are not to catch what it raises
                    code.handlers = ()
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
            frame.bind(handler.name, record(Caught, []))
        execute(handler.body, frame)

    code.handlers = () if node.finalbody else outside  # what passes a `finally` is left to Python
    with _within(frame, node.finalbody):
        end.follow(usual)
        for handler, label in zip(node.handlers, labels, strict=True):
            end.follow(functools.partial(handle, handler, label))
    code.handlers = outside
    end.land()
    execute(node.finalbody, frame)


def _suppressed_by(item: ast.withitem, frame: Frame) -> list[Any]:
    """The exceptions that a context manager catches. It may do nothing else that matters."""
    given = item.context_expr
    if isinstance(given, ast.Call) and not item.optional_vars:
        maker = evaluate(given.func, frame)
        if maker.is_constant and maker.constant is contextlib.suppress:
            return [evaluate(error, frame).constant for error in given.args]
        if maker.is_constant and maker.constant is np.errstate:
            modes = [evaluate(keyword.value, frame) for keyword in given.keywords]
            if all(mode.is_constant and mode.constant in ("ignore", "warn") for mode in modes):
                return []
    evaluate(given, frame)  # which may name a better cause
    raise UntranslatableError("it uses a `with` statement", "Write it without")


@handles(ast.With)
def _with(node: ast.With, frame: Frame) -> None:
    end = Label()
    catchers = [(error, end) for item in node.items for error in _suppressed_by(item, frame)]
    end.follow(lambda: _attempt(node.body, frame, catchers))
    end.land()


handles(ast.Match)(match_statement)
