"""Finds the syntax tree of a function, and what its names are."""

import ast
import collections
import dataclasses
import functools
import linecache
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..machine.code import Place, UntranslatableError
from ..state.world import is_library, package_of, world

Definition = ast.FunctionDef | ast.Lambda
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_OWN_PACKAGE = str(__package__).partition(".")[0]


class Scope(NamedTuple):
    """What a function or a comprehension does with names."""

    names: frozenset[str]  # its own variables
    rereads: frozenset[str]  # those that it may read more than once after one assignment
    is_generator: bool


def _within(
    node: ast.AST, depth: int = 0, is_inner: bool = False
) -> Iterator[tuple[Any, int, bool]]:
    """Each node below one, with the loops around it and whether it is in a scope of its own."""
    for field, children in ast.iter_fields(node):
        is_repeated = isinstance(node, ast.For | ast.While) and field != "iter"
        is_scope = isinstance(node, Definition) and field == "body"
        if isinstance(node, COMPREHENSIONS):
            is_scope, is_repeated = True, field != "generators" or len(node.generators) > 1
        for child in children if isinstance(children, list) else [children]:
            if isinstance(child, ast.AST):
                yield (
                    child,
                    depth + is_repeated + is_scope * isinstance(node, Definition),
                    is_inner or is_scope,
                )
                yield from _within(
                    child,
                    depth + is_repeated + is_scope * isinstance(node, Definition),
                    is_inner or is_scope,
                )


def _parameters(node: Definition) -> list[str]:
    own = node.args
    return [
        x.arg for x in (*own.posonlyargs, *own.args, own.vararg, *own.kwonlyargs, own.kwarg) if x
    ]


@functools.lru_cache(maxsize=4096)
def scope_of(node: Any) -> Scope:
    """The scope of a function or a comprehension."""
    if isinstance(node, COMPREHENSIONS):
        targets = (x for loop in node.generators for x in ast.walk(loop.target))
        names = frozenset(x.id for x in targets if isinstance(x, ast.Name))
        return Scope(names, names, is_generator=True)
    depths, outer, is_generator = dict.fromkeys(_parameters(node), 0), set(), False
    reads = collections.defaultdict(list)
    body = ast.Module(node.body if isinstance(node.body, list) else [node.body], [])
    for child, depth, is_inner in _within(body):
        kind = type(child)
        if kind is ast.Name and type(child.ctx) is ast.Load:
            reads[child.id].append(depth)
        elif kind is ast.NamedExpr:
            depths.setdefault(child.target.id, depth)
        elif is_inner:
            continue
        elif kind is ast.Name:
            depths[child.id] = min(depths.get(child.id, depth), depth)
        elif kind is ast.alias:
            depths[child.asname or child.name.partition(".")[0]] = depth
        elif kind in (ast.FunctionDef, ast.MatchAs, ast.ExceptHandler) and child.name:
            depths[child.name] = depth
        elif kind in (ast.Nonlocal, ast.Global):
            outer.update(child.names)
        is_generator |= kind in (ast.Yield, ast.YieldFrom)
    rereads = {x for x, at in reads.items() if len(at) > 1 or at[0] > depths.get(x, 0)}
    return Scope(frozenset(depths.keys() - outer), frozenset(rereads), is_generator)


@functools.lru_cache(maxsize=256)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """The functions that `def` makes in a file, by their first lines."""
    found: dict[int, list[Definition]] = collections.defaultdict(list)
    waiting: list[Any] = [ast.parse(text)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef):
            found[min(x.lineno for x in (node, *node.decorator_list))].append(node)
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            waiting += getattr(node, field, ())
    return found


@functools.lru_cache(maxsize=256)
def _lambdas(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]


@functools.lru_cache(maxsize=256)
def _codes(text: str, file: str) -> set[types.CodeType]:
    codes = [compile(text, file, "exec", dont_inherit=True)]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return set(codes)


def _text_of(function: Any) -> str:
    """The source of a function's file. That of a notebook's cell is kept for the actors."""
    file, sources = function.__code__.co_filename, world().sources
    if file in sources:
        return sources[file]
    linecache.checkcache(file)
    text = "".join(linecache.getlines(file, function.__globals__))
    if not Path(file).is_file():
        sources[file] = text
    elif not is_library(file) and package_of(function) != _OWN_PACKAGE:
        try:
            is_current = function.__code__ in _codes(text, file)
        except SyntaxError:
            is_current = False
        if not is_current:
            raise UntranslatableError(
                f"the file of {function.__qualname__} has changed since it was imported",
                "Import it again",
                Place(file, function.__code__.co_firstlineno),
            )
    return text


def _holds(node: ast.Lambda, code: types.CodeType) -> bool:
    """Whether all of a lambda's instructions come from this node's body."""
    body = node.body
    start, stop = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and (c or d)]
    return node.lineno == code.co_firstlineno and all(start <= a and b <= stop for a, b in spans)  # type: ignore[operator]


def definition_of(function: Any) -> Definition:
    """The syntax tree of a live function."""
    code, known = function.__code__, world().remembered
    if (key := (code, code.co_filename)) not in known:
        text, found = _text_of(function), list[Any]()
        if code.co_name == "<lambda>":
            found = [node for node in _lambdas(text) if _holds(node, code)]
        else:
            found = [x for x in _definitions(text)[code.co_firstlineno] if x.name == code.co_name]  # type: ignore[union-attr]
        if not found:
            raise UntranslatableError(
                f"the source of {function.__qualname__} cannot be found", "Put it in a file"
            )
        known[key] = found[-1]
    return known[key]  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def dataclass_method(cls: Any, name: str) -> Any:
    """A method that `dataclass` has made, as a tree and the globals that it needs. Or None."""
    fields = dataclasses.fields(cls)
    values: dict[str, Any] = {"__name__": __name__, "cls": cls, "unset": Ellipsis}
    if name == "__init__":
        given = sorted((x for x in fields if x.init), key=lambda x: x.kw_only)
        lines = [f"def __init__(self, {', '.join(f'{x.name}=unset' for x in given)}):"]
        for at, field in enumerate(fields):
            values[f"default_{at}"], values[f"make_{at}"] = field.default, field.default_factory
            is_made = field.default_factory is not dataclasses.MISSING
            default = f"make_{at}()" if is_made else f"default_{at}"
            has_default = is_made or field.default is not dataclasses.MISSING
            value = (
                f"{default} if {field.name} is unset else {field.name}"
                if has_default
                else field.name
            )
            if field.init or has_default:
                lines += [
                    f" object.__setattr__(self, '{field.name}', {value if field.init else default})"
                ]
        lines += [" self.__post_init__()" if hasattr(cls, "__post_init__") else " pass"]
    elif sign := {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.get(name.strip("_")):
        ours, theirs = ("".join(f"{who}.{x.name}, " for x in fields if x.compare) for who in "ab")
        result = f"({ours}) {sign} ({theirs}) if type(a) is type(b) else NotImplemented"
        lines = [f"def {name}(a, b): return {result}"]
    else:
        return None
    return ast.parse("\n".join(lines)).body[0], values
