"""Checks symbolic links, so that someone else's run folder cannot make yimpala write outside it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ...core.errors import InputError


def check_links(
    root: Path, patterns: Iterable[str], is_own: Callable[[Path], bool] = lambda _: False
) -> None:
    """Refuse a link out of `root` among the paths that match, unless its target `is_own`.

    The root itself may be a link, or lie beyond one.
    """
    for pattern in patterns:
        for path in root.glob(pattern) if "*" in pattern else [root / pattern]:
            if path.is_symlink() and leads_out(root, path) and not is_own(path):
                raise InputError(
                    f"{path} is a link to {os.path.realpath(path)}, outside the folder, and "
                    "yimpala would write there. If the link is your own, give --trust, or "
                    "trust=True in Python."
                )


def leads_out(root: Path, path: Path) -> bool:
    """Whether a path ends up outside `root`, once all links are followed."""
    return not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))
