"""A run folder as reports need it, whether the run has finished, is going on or has crashed."""

import dataclasses
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..learner.algorithms import algorithm_named
from ..trainer.storage.folder import RunFolder

# More points than a chart has pixels to tell apart, however long the run.
MOST_ROWS = 400
_COLUMNS = (
    "env_steps",
    "updates",
    "train_seconds",
    "steps_per_second",
    "mean_return",
    "min_return",
    "max_return",
    "staleness_mean",
    "staleness_max",
    "queue_depth",
    "policy_loss",
    "value_loss",
    "entropy",
)


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What a run's files say."""

    name: str
    folder: RunFolder
    settings: dict[str, Any]
    summary: dict[str, Any]  # as of the last checkpoint, so possibly older than the rows
    status: str
    rows: list[dict[str, Any]]

    @classmethod
    def read(cls, path: Path, name: str) -> "RunRecord":
        """Read a folder, and change nothing in it."""
        folder = RunFolder(path)
        settings, summary = dict(folder.config()), folder.summary()
        if "dataset" in summary:
            raise InputError(f"{path} was cloned from a dataset, so it has no training to report.")
        rows = folder.metrics()
        for number, row in enumerate(rows, 1):
            if not (isinstance(row, dict) and row.keys() >= {*_COLUMNS, "time"}):
                raise InputError(f"Line {number} of {folder.metrics_file} is not a metrics row.")
        status = summary["status"]
        if status == "running" and not folder.in_use():
            status = "crashed"
        return cls(name, folder, settings, summary, status, rows)

    @property
    def latest(self) -> dict[str, Any]:
        """The newest figures that the rows and the summary share."""
        return self.rows[-1] if self.rows else self.summary

    @property
    def times(self) -> dict[str, dict[str, float]]:
        """Each role's seconds by part. Only the final summary has the actors' last report."""
        ended = self.status not in ("running", "crashed")
        return dict((self.summary if ended else self.latest)["time"])

    def columns(self, versions: Iterable[int] = ()) -> dict[str, list[Any]]:
        """The metrics by name, thinned to about `MOST_ROWS` that include those of `versions`."""
        wanted, count = set(versions), len(self.rows)
        chosen = set(np.linspace(0, count - 1, min(count, MOST_ROWS)).round().astype(int).tolist())
        chosen |= {index for index, row in enumerate(self.rows) if row["updates"] in wanted}
        columns = {name: [row[name] for row in self.rows] for name in _COLUMNS}
        for name, source in (("best_return", "max_return"), ("best_mean", "mean_return")):
            columns[name] = list(itertools.accumulate(columns[source], _higher))
        # The first update has no scale for its rewards yet, and its losses would flatten the rest.
        if count > 1 and self.rows[0]["updates"] == 1 and self.settings["normalize_rewards"]:
            columns["policy_loss"][0] = columns["value_loss"][0] = None
        if not algorithm_named(self.settings["algo"]).critic:
            columns["value_loss"] = [None] * count
        return {name: [values[i] for i in sorted(chosen)] for name, values in columns.items()}


def _higher(best: float | None, value: float | None) -> float | None:
    return max((number for number in (best, value) if number is not None), default=None)


def read_runs(paths: list[Path]) -> list[RunRecord]:
    """Each is named after its folder, with as many parents as it takes to tell them apart."""
    parts = list(dict.fromkeys(path.resolve().parts for path in paths))
    depth = next(n for n in itertools.count(1) if len({p[-n:] for p in parts}) == len(parts))
    return [RunRecord.read(Path(*p), str(Path(*p[-depth:]))) for p in parts]
