"""Finds the code in the user's modules that can affect an environment, so that it can be hashed."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAIN, _ANY_ATTRIBUTE = "the main block", "getattr with a computed name"
# Code that uses one of these may reach a definition without naming it.
_LOOKUPS = {"globals", "vars", "eval", "exec", "modules", "getmembers", "__subclasses__"}
_LOOKUPS |= {"__init_subclass__", "__dict__", "import_module", "resolve_name", _ANY_ATTRIBUTE}
# Code that uses one of these may run its own file as a simulator.
_LAUNCHES = {"__file__", "executable", "subprocess", "system", "runpy"}


class _Statement(NamedTuple):
    """A statement at the top level of a module."""

    defines: str | None  # the function, the class or _MAIN, if importing it has no other effect
    names: frozenset[str]  # that it mentions
    code: str


def reachable_code(sources: Mapping[str, bytes], roots: Iterable[str]) -> list[tuple[str, str]]:
    """Each module's statements as text, the same under any version of Python.

    It leaves out docstrings, what runs only as a script, and each function or class that neither
    the `roots` nor the code that is kept names, such as a rule beside an environment.
    """
    statements = [(module, x) for module in sorted(sources) for x in _statements(sources[module])]
    names, known = {word for root in roots for word in re.findall(r"\w+", root)}, -1
    while len(names) > known:
        known, keeps_all = len(names), bool(names & _LOOKUPS)
        names |= {_MAIN} if names & _LAUNCHES else set()
        kept = [(m, x) for m, x in statements if keeps_all or not x.defines or x.defines in names]
        names.update(*(own.names for _, own in kept))
    return [(module, own.code) for module, own in kept]


@functools.lru_cache(1024)
def _statements(source: bytes) -> list[_Statement]:
    statements = []
    for node in ast.parse(source).body:
        if not _is_text(node):
            defines = (
                node.name if isinstance(node, _DEFINITIONS) and not node.decorator_list else None
            )
            defines = _MAIN if _is_main_block(node) else defines
            statements.append(_Statement(defines, frozenset(_names_in(node)), repr(_plain(node))))
    return statements


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_main_block(node: ast.stmt) -> bool:
    is_branch = isinstance(node, ast.If) and not node.orelse
    return is_branch and ast.unparse(node.test) == "__name__ == '__main__'"  # type: ignore[attr-defined]


def _names_in(node: Any) -> Iterator[str]:
    """Every word in a syntax tree, those in its strings included."""
    if isinstance(node, str):
        yield from re.findall(r"\w+", node)
    elif isinstance(node, list):
        for part in node:
            yield from _names_in(part)
    elif isinstance(node, ast.AST) and not _is_text(node):
        is_lookup = isinstance(node, ast.Call) and getattr(node.func, "id", None) == "getattr"
        if is_lookup and not any(isinstance(x, ast.Constant) for x in node.args[1:2]):  # type: ignore[attr-defined]
            yield _ANY_ATTRIBUTE
        yield from _names_in([value for _, value in ast.iter_fields(node)])


def _plain(node: Any) -> Any:
    """A syntax tree as lists and tuples. Empty fields are left out, as newer Pythons have more."""
    if isinstance(node, list):
        return [_plain(part) for part in node if not _is_text(part)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((name, x) for name, x in ast.iter_fields(node) if x is not None and x != [])
    return type(node).__name__, [(name, _plain(value)) for name, value in fields]
