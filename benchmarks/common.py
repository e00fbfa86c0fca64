"""What the scripts here share."""

import contextlib
import math
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs

import yimpala
from yimpala.trainer.diagnostics.machine import describe_machine
from yimpala.trainer.display import brief

ROOT = Path(__file__).resolve().parent.parent
SOURCE = [init.parent.name for init in ROOT.glob("*/__init__.py")]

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

    A table is of one commit and one processor, so each pair has its own folder.
    """
    return platformdirs.user_cache_path("yimpala-study") / source_commit() / machine_name()


def machine_name() -> str:
    """The processor, as far as a figure depends on it."""
    machine = describe_machine()
    return f"{machine['cpu']} ({machine['cores']} cores, {machine['vector_bits']}-bit vectors)"


def print_machine() -> None:
    """Say where the figures come from."""
    print(f"{machine_name()}, {', '.join(describe_machine()['blas'])}\n", flush=True)


def print_row(*cells: object) -> None:
    """A row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*names: str) -> None:
    """The start of a Markdown table."""
    print_row(*names)
    print(f"{'|---' * len(names)}|")


def spread(values: Sequence[float], style: Callable[[float], str] = brief) -> str:
    """The median and the range."""
    figures = statistics.median(values), min(values), max(values)
    median, low, high = (style(x) if math.isfinite(x) else "∞" for x in figures)
    return median + f" ({low} to {high})" * (low != high)
