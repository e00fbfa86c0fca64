"""Finds which names are a function's own."""

import ast
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


class Scope(NamedTuple):
    """What a function or a comprehension does with names."""

    names: frozenset[str]  # its own variables
    declared_global: frozenset[str]
    is_generator: bool


def _own_nodes(function: ast.FunctionDef | ast.Lambda) -> Iterator[Any]:
    """The nodes of a function, without those that bind names in a scope of their own."""
    waiting: list[Any] = [*function.body] if isinstance(function.body, list) else [function.body]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, ast.comprehension):
            waiting += node.iter, *node.ifs
        elif not isinstance(node, ast.FunctionDef | ast.Lambda | ast.Name | ast.Constant):
            waiting += ast.iter_child_nodes(node)


def _parameters(own: ast.arguments) -> set[str]:
    every = *own.posonlyargs, *own.args, own.vararg, *own.kwonlyargs, own.kwarg
    return {parameter.arg for parameter in every if parameter}


@functools.lru_cache(maxsize=4096)
def scope_of(node: Any) -> Scope:
    """The scope of a function or a comprehension."""
    if isinstance(node, _COMPREHENSIONS):
        parts = (part for clause in node.generators for part in ast.walk(clause.target))
        bound = (x.id for x in parts if isinstance(x, ast.Name) and type(x.ctx) is ast.Store)
        return Scope(frozenset(bound), frozenset(), is_generator=True)
    names, is_generator = _parameters(node.args), False
    declared: dict[type, set[str]] = {ast.Global: set(), ast.Nonlocal: set()}
    for child in _own_nodes(node):
        kind = type(child)
        if kind is ast.Name and type(child.ctx) is not ast.Load:
            names.add(child.id)
        elif kind is ast.alias:
            names.add(child.asname or child.name.partition(".")[0])
        elif kind in (ast.FunctionDef, ast.MatchAs, ast.MatchStar, ast.ExceptHandler):
            names.add(child.name or "")
        elif kind in declared:
            declared[kind].update(child.names)
        is_generator |= kind in (ast.Yield, ast.YieldFrom)
    own = names.difference(*declared.values())
    return Scope(frozenset(own), frozenset(declared[ast.Global]), is_generator)
