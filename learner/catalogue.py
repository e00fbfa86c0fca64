"""The algorithms' names and their own options, read from their files.

The files are not imported, because that would load numba and slow down `--help`.
"""

import ast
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
        exec(compile(tree, file, "exec", dont_inherit=True), names)
    return names.get("Options")


# By the algorithm's name, for each that has any.
OWN_OPTIONS: dict[str, type] = {x.stem: found for x in _FILES if (found := _options_in(x))}
