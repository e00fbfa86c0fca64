"""A hash of the user's modules that only an edit which may change an environment can change."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Code that uses one of these may reach a definition without naming it.
_LOOKUPS = {"globals", "vars", "eval", "exec", "modules", "getattr", "getmembers", "__subclasses__"}
_LOOKUPS |= {"__init_subclass__", "__dict__", "import_module", "resolve_name"}


def reachable_code(sources: Mapping[str, bytes], roots: Iterable[str]) -> list[Any]:
    """The modules' code as plain values, the same under any version of Python.

    It leaves out docstrings, what runs only as a script, and each function or class that neither
    the `roots` nor the code that is kept names, such as a rule beside an environment.
    """
    kept, spare = list[tuple[str, int, ast.stmt]](), list[tuple[str, int, ast.stmt]]()
    for module, source in sources.items():
        for place, node in enumerate(ast.parse(source).body):
            is_definition = isinstance(node, _DEFINITIONS) and not node.decorator_list
            if not (_is_text(node) or _is_main_block(node)):
                (spare if is_definition else kept).append((module, place, node))
    names = {word for root in roots for word in re.findall(r"\w+", root)}
    new = kept
    while True:
        names |= {name for *_, node in new for name in _names_in(node)}
        new = [x for x in spare if names & _LOOKUPS or getattr(x[2], "name", "") in names]
        if not new:
            return [(module, _plain(node)) for module, _, node in sorted(kept, key=lambda x: x[:2])]
        kept, spare = kept + new, [x for x in spare if x not in new]


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_main_block(node: ast.stmt) -> bool:
    is_branch = isinstance(node, ast.If) and not node.orelse
    return is_branch and ast.unparse(node.test) == "__name__ == '__main__'"  # type: ignore[attr-defined]


def _names_in(node: Any) -> Iterator[str]:
    """Every word of its code, those in its strings included."""
    if isinstance(node, str):
        yield from re.findall(r"\w+", node)
    elif isinstance(node, list):
        for part in node:
            yield from _names_in(part)
    elif isinstance(node, ast.AST) and not _is_text(node):
        yield from _names_in([value for _, value in ast.iter_fields(node)])


def _plain(node: Any) -> Any:
    """Fields that are empty are left out, since later versions of Python have more of them."""
    if isinstance(node, list):
        return [_plain(part) for part in node if not _is_text(part)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((name, x) for name, x in ast.iter_fields(node) if x is not None and x != [])
    return type(node).__name__, [(name, _plain(value)) for name, value in fields]
