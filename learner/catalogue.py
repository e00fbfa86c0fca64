"""The algorithms' names and their own options, read from their files.

The files are not imported, because that would load numba and slow down `--help`.
"""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..core import options

_FILES = sorted((Path(__file__).parent / "algorithms").glob("[!_]*.py"))
NAMES = tuple(file.stem for file in _FILES)


def _options_in(file: Path) -> Any:
    """Run only the file's `class Options`, which may use the names in core/options.py."""
    source, names = file.read_text("utf-8"), dict(vars(options))
    if "class Options" in source:
        tree = ast.parse(source)
        tree.body = [node for node in tree.body if getattr(node, "name", None) == "Options"]
        try:
            exec(compile(tree, file, "exec", dont_inherit=True), names)
        except NameError as error:
            raise NameError(f"{file}: `Options` may use only core/options.py: {error}") from None
    return names.get("Options")


# By the algorithm's name, for each that has any.
OWN_OPTIONS: dict[str, type] = {x.stem: found for x in _FILES if (found := _options_in(x))}


def check_names(shared: Iterable[str]) -> None:
    """Raise `TypeError` if an algorithm's own option has the name of any other option."""
    taken = set(shared)
    for algo, declaration in OWN_OPTIONS.items():
        if twice := taken & declaration.__annotations__.keys():
            raise TypeError(f"{algo}.py declares the option {min(twice)}, which already exists.")
        taken |= declaration.__annotations__.keys()
