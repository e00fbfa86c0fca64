"""Pages and pictures get shared, and a path tells of the user's name and folders."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_ABSOLUTE = re.compile(r"""(?<![\w.:/<>)\]…-])(?:file://)?/(?:[^\s/'"`,;()<>]+/)+""")


def without_paths(text: str) -> str:
    """Each absolute path cut down to its last name."""
    for folder in (Path.cwd(), Path.home()):  # whose names may hold spaces, or be the last
        if folder != folder.parent:
            text = re.sub(rf"(?<![\w.]){re.escape(str(folder))}(?![\w.-])", "/_/_", text)
    return _ABSOLUTE.sub("…/", text).replace("…/_", "…")


def shareable(fields: Mapping[str, Any]) -> dict[str, Any]:
    """With no path in any text among them."""
    return {name: without_paths(x) if isinstance(x, str) else x for name, x in fields.items()}
