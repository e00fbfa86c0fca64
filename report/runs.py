"""A run folder as reports need it, whether the run has finished, is going on or has crashed."""

import dataclasses
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..core.errors import InputError
from ..core.files import readable
from ..learner.algorithms import algorithm_named
from ..trainer.storage.folder import RunFolder
from ..trainer.storage.metrics import lines

# More points than a chart has pixels to tell apart, however long the run.
MOST_ROWS = 400

Times = dict[str, dict[str, float]]


class _Row(msgspec.Struct):
    """What reports read of a metrics row."""

    env_steps: int
    updates: int
    train_seconds: float
    steps_per_second: float | None
    mean_return: float | None
    min_return: float | None
    max_return: float | None
    staleness_mean: float
    staleness_max: int
    queue_depth: int
    policy_loss: float | None
    value_loss: float | None
    entropy: float | None
    time: Times


class _Staleness(msgspec.Struct):
    mean: float


class _Summary(msgspec.Struct):
    """What reports read of a summary."""

    status: str
    env: str
    env_steps: int
    train_seconds: float
    mean_return: float | None
    target_return: float | None
    solved: bool
    steps_to_target: int | None
    seconds_to_target: float | None
    staleness: _Staleness
    simulated: str | None
    time: Times


_COLUMNS = [name for name in _Row.__struct_fields__ if name != "time"]


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What a run's files say."""

    name: str
    folder: RunFolder
    settings: dict[str, Any]
    summary: dict[str, Any]  # as of the last checkpoint, so possibly older than the rows
    status: str
    rows: int
    latest: dict[str, Any]  # the newest figures that the rows and the summary share

    @classmethod
    def read(cls, path: Path, name: str) -> "RunRecord":
        """Read a folder, and change nothing in it."""
        folder = RunFolder(path)
        settings, summary = dict(folder.config()), folder.summary()
        if "dataset" in summary:
            raise InputError(f"{path} was cloned from a dataset, so it has no training to report.")
        try:
            msgspec.convert(summary, _Summary)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{folder.summary_file} is damaged: {error}. `yimpala resume {path}` rewrites it."
            ) from None
        rows = sum(1 for _ in lines(folder.metrics_file))
        status = summary["status"]
        if status == "running" and not folder.lock.in_use():
            status = "crashed"
        return cls(name, folder, settings, summary, status, rows, folder.last_row() or summary)

    @property
    def times(self) -> dict[str, dict[str, float]]:
        """Each role's seconds by part. Only the final summary has the actors' last report."""
        ended = self.status not in ("running", "crashed")
        return dict((self.summary if ended else self.latest)["time"])

    def columns(self, versions: Iterable[int] = ()) -> dict[str, list[Any]]:
        """The metrics by name, thinned to about `MOST_ROWS` that include those of `versions`."""
        wanted, count = set(versions), self.rows
        chosen = set(np.linspace(0, count - 1, min(count, MOST_ROWS)).round().astype(int).tolist())
        columns: dict[str, list[Any]] = {n: [] for n in (*_COLUMNS, "best_return", "best_mean")}
        best = best_mean = None
        for index, row in enumerate(itertools.islice(self.folder.metrics(_Row), count)):
            best, best_mean = _higher(best, row.max_return), _higher(best_mean, row.mean_return)
            if index in chosen or row.updates in wanted:
                values = (*(getattr(row, name) for name in _COLUMNS), best, best_mean)
                for column, value in zip(columns.values(), values, strict=True):
                    column.append(value)
        # The first update has no scale for its rewards yet, and its losses would flatten the rest.
        if count > 1 and columns["updates"][0] == 1 and self.settings["normalize_rewards"]:
            columns["policy_loss"][0] = columns["value_loss"][0] = None
        if not algorithm_named(self.settings["algo"]).critic:
            columns["value_loss"] = [None] * len(columns["value_loss"])
        return columns


def _higher(best: float | None, value: float | None) -> float | None:
    return max((number for number in (best, value) if number is not None), default=None)


def read_runs(paths: list[Path]) -> list[RunRecord]:
    """Each is named after its folder, with as many parents as it takes to tell them apart."""
    parts = list(dict.fromkeys(path.resolve().parts for path in paths))
    depth = next(n for n in itertools.count(1) if len({p[-n:] for p in parts}) == len(parts))
    return [RunRecord.read(Path(*p), readable(Path(*p[-depth:]))) for p in parts]
