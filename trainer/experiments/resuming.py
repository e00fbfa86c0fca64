"""Lets an experiment go on in the folder where it stopped, and past a run that fails."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...core.errors import InputError, RunError
from ...core.files import json_text
from .. import commands
from ..config.plan import Plan
from ..storage.folder import RunFolder, claim
from ..storage.lock import FolderLock
from ..supervision.signals import Signals


@contextlib.contextmanager
def claimed(out: str | Path | None, name: str, record: str) -> Iterator[Path]:
    """A folder that no other process may use: a new one, or one that holds this `record`."""
    folder = Path(out) if out is not None and Path(out, record).is_file() else claim(out, name)
    with FolderLock(folder.absolute(), folder):
        yield folder


def as_stored(value: Any) -> Any:
    """As it comes back from a JSON file, so that the two compare equal."""
    return json.loads(json_text(value))


def check_same(folder: Path, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Refuse to mix the runs of two experiments."""
    for name, value in asked.items():
        if stored.get(name) != value:
            raise InputError(
                f"{folder} already holds another experiment, with {stored.get(name)!r:.200} as "
                f"{name} in place of {value!r:.200}. Repeat its command, or choose another --out."
            )


def finish(plan: Plan, folder: RunFolder, signals: Signals) -> dict[str, Any]:
    """Train the plan, from the checkpoint that an interrupted try has left. Returns the summary."""
    if folder.checkpoint_files():
        return commands.resume(folder.path, None, {}, False, signals, plan=plan)
    shutil.rmtree(folder.path, ignore_errors=True)
    return commands.train(lambda: plan, folder.path, False, signals)


@contextlib.contextmanager
def scoring() -> Iterator[None]:
    """The environment runs in this process then, so whatever it raises is the run's failure."""
    try:
        yield
    except Exception as error:
        raise RunError(f"Scoring the run failed: {type(error).__name__}: {error}") from error


def cause(error: Exception) -> str:
    """In one line, without the traceback that may stand between its first and its last."""
    first, *rest = str(error).strip().splitlines()
    return " ".join([first, *rest[-1:]])[:1000]
