"""Finds the syntax tree of a live function."""

import ast
import collections
import functools
import linecache
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..machine.code import Place, UntranslatableError
from ..state.world import is_library, package_of, world

Definition = ast.FunctionDef | ast.Lambda
_OWN_PACKAGE = str(__package__).partition(".")[0]


@functools.lru_cache(maxsize=256)
def _definitions(text: str) -> dict[int, list[ast.FunctionDef]]:
    """The functions that `def` makes in a file, by their first lines."""
    found: dict[int, list[ast.FunctionDef]] = collections.defaultdict(list)
    waiting: list[Any] = [ast.parse(text)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef):
            found[(node.decorator_list[0] if node.decorator_list else node).lineno].append(node)
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            waiting += getattr(node, field, ())
    return found


@functools.lru_cache(maxsize=256)
def _lambdas(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]


@functools.lru_cache(maxsize=256)
def _codes(text: str, file: str) -> set[types.CodeType]:
    """The code objects of all the functions that a text defines."""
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
    start: Any = body.lineno, body.col_offset
    stop: Any = body.end_lineno, body.end_col_offset
    return node.lineno == code.co_firstlineno and all(
        start <= (line, column) and (end_line, end_column) <= stop
        for line, end_line, column, end_column in code.co_positions()
        if line and (column or end_column)
    )


def _find_definition(function: Any) -> Definition:
    code, text = function.__code__, _text_of(function)
    found: Sequence[Definition]
    if code.co_name == "<lambda>":
        found = [node for node in _lambdas(text) if _holds(node, code)]
    else:
        found = [x for x in _definitions(text)[code.co_firstlineno] if x.name == code.co_name]
    if not found:
        raise UntranslatableError(
            f"the source of {function.__qualname__} cannot be found", "Put it in a file"
        )
    return found[-1]


def definition_of(function: Any) -> Definition:
    """The syntax tree of a live function."""
    known: dict[Any, Definition] = world().remembered
    if (key := (function.__code__, function.__code__.co_filename)) not in known:
        known[key] = _find_definition(function)
    return known[key]
