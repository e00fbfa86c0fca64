"""`yimpala.runs`, apart from the other functions so that it imports none of their machinery."""

from pathlib import Path
from typing import Any

from .experiments.listing import list_runs


def runs(folder: str | Path = "runs", *, sort: str = "saved") -> list[dict[str, Any]]:
    """A flat dict for each run under a folder, with the options that differ among them."""
    return list_runs(Path(folder), str(sort))
