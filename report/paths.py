"""Pages and pictures get shared, and a path tells of the user's name and folders."""

import re
from pathlib import Path

_ABSOLUTE = re.compile(r"""(?<![\w.:/<>)\]…-])(?:file://)?/(?:[^\s/'"`,;()<>]+/)+""")


def without_paths(text: str) -> str:
    """Each absolute path cut down to its last name."""
    for folder in (Path.cwd(), Path.home()):  # whose names may hold spaces, or be the last
        if folder != folder.parent:
            text = re.sub(rf"(?<![\w.]){re.escape(str(folder))}(?![\w.-])", "/_/_", text)
    return _ABSOLUTE.sub("…/", text).replace("…/_", "…")
