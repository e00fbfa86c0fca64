"""Translates expressions."""

import ast
import enum
import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from ..machine.code import UntranslatableError, code
from ..machine.flow import branch, fail, only, require, split, split_all
from ..machine.kinds import Const, Either, Kind
from ..machine.values import NONE, Value, boolean, const, narrowed, record
from ..operations.containers import sequence_of
from ..operations.tables import named_entries, put_entry, table_of
from ..operations.texts import text_of
from ..state.objects import DICTS, LONGEST_RECORD
from ..state.world import package_of
from . import operators
from .attributes import Super, call_method, find_attribute, present
from .calls import call, call_idiom
from .conditions import Path, choose
from .frames import Frame, Function, Generator, evaluate, handles
from .iteration import (
    Clauses,
    collect,
    fixed_items,
    iterate,
    iterate_in_any_order,
    spread,
    with_known_numbers,
)
from .operators import truth
from .refusals import refuse

# As with an exception, Python takes over if one of these is reached.
_WARNINGS = {warnings.warn, gymnasium.logger.warn}
_OUTPUT = {print, open}
Reader = Callable[[Any, Frame], Value]


@handles(ast.Constant)
def _constant(node: ast.Constant, frame: Frame) -> Value:
    return const(node.value)


@handles(ast.Name)
def _name(node: ast.Name, frame: Frame) -> Value:
    return frame.lookup(node.id)


@handles(ast.NamedExpr)
def _named(node: ast.NamedExpr, frame: Frame) -> Value:
    frame.bind(node.target.id, value := evaluate(node.value, frame))
    return value


@handles(ast.Attribute)
def _attribute(node: ast.Attribute, frame: Frame) -> Value:
    thing = evaluate(node.value, frame)
    frame.at(node)
    return present(find_attribute(thing, frame.mangled(node.attr)))


@handles(ast.Subscript)
def _subscript(node: ast.Subscript, frame: Frame) -> Value:
    thing, index = evaluate(node.value, frame), evaluate(node.slice, frame)
    frame.at(node)
    return operators.get_item(thing, index)


@handles(ast.Slice)
def _slice(node: ast.Slice, frame: Frame) -> Value:
    parts = node.lower, node.upper, node.step
    return record(slice, [evaluate(part, frame) if part else NONE for part in parts])


@handles(ast.BinOp)
def _binary(node: ast.BinOp, frame: Frame) -> Value:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    frame.at(node)
    return operators.binary(operators.BINARY[type(node.op)], left, right)


@handles(ast.UnaryOp)
def _unary(node: ast.UnaryOp, frame: Frame) -> Value:
    value = evaluate(node.operand, frame)
    frame.at(node)
    if isinstance(node.op, ast.Not):
        return boolean(truth(value) ^ 1)
    return operators.unary(operators.UNARY[type(node.op)], value)


def _short_circuit(is_or: bool, first: Value, rest: Path) -> Value:
    def can_stop(kind: Kind) -> bool:
        is_known = type(kind) is Const and not isinstance(kind.value, enum.Enum)
        return not is_known or bool(Value(kind).constant) == is_or

    def stop() -> Value:
        return const(is_or) if first.cls is bool else narrowed(first, can_stop)

    return branch(truth(first), *((stop, rest) if is_or else (rest, stop)))


@handles(ast.BoolOp)
def _either(node: ast.BoolOp, frame: Frame, at: int = 0) -> Value:
    value = evaluate(node.values[at], frame)
    if at == len(node.values) - 1:
        return value
    return _short_circuit(isinstance(node.op, ast.Or), value, lambda: _either(node, frame, at + 1))


@handles(ast.Compare)
def _compare(node: ast.Compare, frame: Frame, at: int = 0, left: Value | None = None) -> Value:
    left, kind = evaluate(node.left, frame) if left is None else left, type(node.ops[at])
    is_search = kind in (ast.In, ast.NotIn)
    right = (_unchanging if is_search else evaluate)(node.comparators[at], frame)
    frame.at(node.comparators[at])
    code.node = node, at
    if kind in (ast.Is, ast.IsNot):
        is_same = operators.identical(left, right, is_strict=frame.file is not None)
        result = boolean(is_same ^ (kind is ast.IsNot))
    elif is_search:
        found = split(right, lambda one: call_idiom(operator.contains, one, left))
        result = boolean(truth(found) ^ (kind is ast.NotIn))
    else:
        result = operators.binary(operators.COMPARISONS[kind], left, right)
    if at == len(node.ops) - 1:
        return result
    return _short_circuit(False, result, lambda: _compare(node, frame, at + 1, right))


@handles(ast.IfExp)
def _conditional(node: ast.IfExp, frame: Frame) -> Value:
    then, otherwise = (functools.partial(evaluate, x, frame) for x in (node.body, node.orelse))
    return choose(node.test, frame, then, otherwise)


def _unchanging(node: Any, frame: Frame) -> Value:
    """An operand that is only read. A list that is written out is as good as a tuple there."""
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return _display(node, frame, tuple, evaluate)
    return evaluate(node, frame)


def _as_tuples(node: Any, frame: Frame) -> Value:
    """An argument of NumPy's. Its tuples keep each item's class known, where lists would not."""
    if isinstance(node, ast.List | ast.Tuple):
        return _display(node, frame, tuple, _as_tuples)
    return evaluate(node, frame)


def _display(node: Any, frame: Frame, cls: type, read: Reader) -> Value:
    """A tuple or a list that is written out."""
    items: list[Value] = []
    made = None  # once the length is not known
    for element in node.elts:
        is_starred = isinstance(element, ast.Starred)
        value = evaluate(element.value, frame) if is_starred else read(element, frame)
        frame.at(element)
        fixed = fixed_items(value) if is_starred else [value]
        if fixed is None or made:
            made = made or sequence_of(cls, items, "grown")
            call_idiom(list.extend, made, value if fixed is None else record(tuple, fixed))
        else:
            items += fixed
    frame.at(node)
    is_short = cls is tuple and len(items) <= LONGEST_RECORD
    return made or (record(tuple, items) if is_short else sequence_of(cls, items))


@handles(ast.Tuple, ast.List)
def _sequence(node: ast.Tuple | ast.List, frame: Frame) -> Value:
    return _display(node, frame, tuple if isinstance(node, ast.Tuple) else list, evaluate)


@handles(ast.Set)
def _set(node: ast.Set, frame: Frame) -> Value:
    return call_idiom(set, _display(node, frame, tuple, evaluate))


@handles(ast.Dict)
def _dict(node: ast.Dict, frame: Frame) -> Value:
    if all(node.keys):
        pairs = zip(node.keys, node.values, strict=True)
        entries = [(evaluate(key, frame), evaluate(value, frame)) for key, value in pairs]
        frame.at(node)
        return table_of(dict, entries)
    frame.at(node)
    made = table_of(dict, [])
    for key, value in zip(node.keys, node.values, strict=True):
        parts = [evaluate(part, frame) for part in (key, value) if part]
        frame.at(value)
        code.node = node, value
        if key:
            put_entry(made, *parts)
        else:
            call_idiom(dict.update, made, *parts)
    return made


@handles(ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)
def _comprehension(node: Any, frame: Frame) -> Value:
    first = evaluate(node.generators[0].iter, frame)
    frame.at(node)
    generator = record(Generator, [first], (Frame(node, frame), ()))
    if isinstance(node, ast.GeneratorExp):
        return generator
    if isinstance(node, ast.ListComp):
        return collect(list, generator)
    return call_idiom(set if isinstance(node, ast.SetComp) else dict, generator)


@handles(Clauses)
def _clauses(clauses: Clauses, frame: Frame, at: int = 0) -> None:
    node = clauses.node
    if at == len(node.generators):
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        values = [evaluate(part, frame) for part in parts]
        frame.at(node)
        frame.on_yield(record(tuple, values) if len(values) == 2 else values[0])
        return
    clause = node.generators[at]

    def if_wanted(tests: Sequence[Any]) -> None:
        if tests:
            choose(tests[0], frame, lambda: if_wanted(tests[1:]), lambda: None)
        else:
            _clauses(clauses, frame, at + 1)

    def body(item: Value) -> None:
        evaluate(Assignment(clause.target, item), frame)
        if_wanted(clause.ifs)

    items = evaluate(clause.iter, frame) if at else clauses.first
    items = with_known_numbers(items, node)
    frame.at(clause.iter)
    if frame.is_unordered and not any(isinstance(x, ast.NamedExpr) for x in ast.walk(node)):
        iterate_in_any_order(items, body)
    else:
        iterate(items, body, frame.is_unrolled)


class Assignment:
    """The assignment of a value to a target, as a node."""

    def __init__(self, target: Any, value: Value) -> None:
        self.target, self.value = target, value


@handles(ast.Yield, ast.YieldFrom)
def _yield(node: ast.Yield | ast.YieldFrom, frame: Frame) -> Value:
    value = evaluate(node.value, frame) if node.value else NONE
    frame.at(node)
    if any(isinstance(entry, list) and entry for entry in frame.around):
        raise UntranslatableError("a generator yields before a `finally`", "Build a list")
    if isinstance(node, ast.YieldFrom):
        return iterate(value, frame.on_yield, frame.is_unrolled)
    frame.on_yield(value)
    return NONE


@handles(ast.Lambda)
def function_value(node: ast.Lambda | ast.FunctionDef, frame: Frame) -> Value:
    """A function that is defined here. Its fields are its parameters' defaults."""
    defaults = (*node.args.defaults, *filter(None, node.args.kw_defaults))
    return record(Function, [evaluate(default, frame) for default in defaults], (node, frame))


@functools.lru_cache(maxsize=1024)
def _formatter(template: str) -> Callable[..., str]:
    return lambda *values: template.format(*values)


def _template(node: ast.JoinedStr, frame: Frame, values: list[Value]) -> str:
    """An f-string as a template for `str.format`. Its values are added to the list."""
    text = ""
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            values.append(evaluate(part.value, frame))
            conversion = f"!{chr(part.conversion)}" if part.conversion > 0 else ""
            spec: Any = part.format_spec
            text += f"{{{conversion}:{_template(spec, frame, values) if spec else ''}}}"
        elif isinstance(part, ast.Constant):
            text += str(part.value).replace("{", "{{").replace("}", "}}")
    return text


@handles(ast.JoinedStr)
def _formatted(node: ast.JoinedStr, frame: Frame) -> Value:
    template = _template(node, frame, values := list[Value]())
    frame.at(node)
    return split_all(values, lambda *known: text_of(_formatter(template), known))


def _implicit_super(frame: Frame) -> Value:
    """`super()`, without arguments."""
    own = frame.outwards()[-1].node.args
    first = frame.lookup((*own.posonlyargs, *own.args)[0].arg)
    return split(first, lambda one: record(Super, [one], frame.lookup("__class__").constant))


def _callee(node: ast.expr, frame: Frame) -> tuple[Value, str]:
    """What is called. For a method of a value of several families: that value, and the name."""
    if not isinstance(node, ast.Attribute):
        return evaluate(node, frame), ""
    owner, name = evaluate(node.value, frame), frame.mangled(node.attr)
    frame.at(node)
    return (
        (owner, name) if type(owner.kind) is Either else (present(find_attribute(owner, name)), "")
    )


def _arguments(node: ast.Call, frame: Frame, read: Reader) -> tuple[list[Value], dict[str, Value]]:
    arguments: list[Value] = []
    for argument in node.args:
        if isinstance(argument, ast.Starred):
            items = evaluate(argument.value, frame)
            frame.at(argument)
            arguments += spread(items)
        else:
            arguments.append(read(argument, frame))
    named: dict[str, Value] = {}
    for keyword in node.keywords:
        value = read(keyword.value, frame)
        frame.at(keyword)
        more = {keyword.arg: value} if keyword.arg else _spread_names(value)
        require(named.keys().isdisjoint(more), "an argument is given twice")
        named |= more
    return arguments, named


def _spread_names(value: Value) -> dict[str, Value]:
    """The arguments of `**value`."""
    if value.cls is None:
        value = only(value, lambda kind: kind.cls is dict, "`**` is given what is no plain dict")
    if value.cls not in DICTS:
        raise UntranslatableError("it gives ** something that is no dict", "Name the arguments")
    return named_entries(value)


def _zip_of_rows(starred: Any, frame: Frame) -> Value:
    """`zip(*rows)`, which has an idiom of its own if the number of rows is not known now."""
    rows = evaluate(starred.value, frame)
    frame.at(starred)
    fixed = fixed_items(rows)
    return call_idiom((zip, "*"), rows) if fixed is None else call_idiom(zip, *fixed)


@handles(ast.Call)
def _call(node: ast.Call, frame: Frame) -> Value:
    if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
        return _implicit_super(frame)
    target, name = _callee(node.func, frame)
    known = target.kind.value if type(target.kind) is Const else None
    frame.at(node)
    if known in _WARNINGS:
        fail("it gives a warning")
    if known in _OUTPUT:  # before its arguments, whose texts might be refused for another cause
        refuse("calls", known)
    if known is zip and [type(x) for x in (*node.args, *node.keywords)] == [ast.Starred]:
        return _zip_of_rows(node.args[0], frame)
    read = _as_tuples if package_of(known) == "numpy" else evaluate
    arguments, named = _arguments(node, frame, read)
    frame.at(node)
    return call_method(target, name, arguments, named) if name else call(target, arguments, named)
