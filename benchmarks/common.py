"""What the scripts here share."""

import contextlib
import dataclasses
import json
import math
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import platformdirs

import yimpala
from yimpala.experiments.analysis.estimates import estimate
from yimpala.trainer.diagnostics.machine import describe_machine
from yimpala.trainer.display import brief

ROOT = Path(__file__).resolve().parent.parent
SOURCE = [init.parent.name for init in ROOT.glob("*/__init__.py")]

ROWS_FILE = "YIMPALA_TABLE_ROWS"
# Presets were tuned on seeds from 100. Reported runs count up from 0.


@contextlib.contextmanager
def trained(env: Any, **options: Any) -> Iterator[yimpala.Result]:
    """A quiet run whose folder goes when the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        yield yimpala.train(env, out=folder, progress=False, **options)


def summary_of(env: Any, **options: Any) -> dict[str, Any]:
    """The summary of a quiet run."""
    with trained(env, **options) as result:
        return result.summary


def source_commit() -> str:
    """The last commit that changed the package."""
    command = ["git", "log", "-1", "--format=%h", "--", *SOURCE]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def kept_runs() -> Path:
    """Where a long benchmark keeps its runs, to go on after an interruption.

    A table must not mix commits or processors, so each pair has its own folder.
    """
    return platformdirs.user_cache_path("yimpala-study") / source_commit() / machine_name()


def machine_name() -> str:
    """The processor, as far as a figure depends on it."""
    machine = describe_machine()
    return f"{machine['cpu']} ({machine['cores']} cores, {machine['vector_bits']}-bit vectors)"


def print_machine() -> None:
    """Say where the figures come from."""
    print(f"{machine_name()}, {', '.join(describe_machine()['blas'])}\n", flush=True)


@dataclasses.dataclass
class Figure:
    """A cell of a table, with the value of each run behind it. None is infinite."""

    values: Sequence[float | None]
    style: str = ""  # a format, as in ",.0f". Empty: three digits.
    shown: Literal["range", "interval", "median", "mean"] = "range"
    note: str = ""
    bold: bool = False

    def __post_init__(self) -> None:
        self.values = [None if x is None or math.isinf(x) else float(x) for x in self.values]

    def __str__(self) -> str:
        values = [math.inf if x is None else x for x in self.values]
        low = high = middle = (statistics.fmean if self.shown == "mean" else statistics.median)(
            values
        )
        if self.shown == "range":
            low, high = min(values), max(values)
        elif self.shown == "interval":
            found = estimate(self.values)
            low, high = (math.inf if x is None else x for x in (found.low, found.high))
        text, lowest, highest = map(self._styled, (middle, low, high))
        text = f"**{text}**" if self.bold else text
        return (text if lowest == highest else f"{text} ({lowest} to {highest})") + self.note

    def _styled(self, number: float) -> str:
        if math.isinf(number):
            return "∞"
        return format(number, self.style) if self.style else brief(number)


def print_row(*cells: object) -> None:
    """A row of a Markdown table. For `tables.py`, it is also kept as data."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if name := os.environ.get(ROWS_FILE):
        with Path(name).open("a") as file:
            print(
                json.dumps([vars(c) if isinstance(c, Figure) else str(c) for c in cells]), file=file
            )


def print_heading(*names: str) -> None:
    """The start of a Markdown table."""
    print_row(*names)
    print(f"{'|---' * len(names)}|")
