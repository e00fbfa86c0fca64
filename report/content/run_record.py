"""A run folder as reports need it, whether the run has finished, is going on or has crashed."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...core.files import readable
from ...learner.algorithm import OffPolicy, algorithm_named
from ...trainer.diagnostics.forecast import Times
from ...trainer.display import wrappers_change
from ...trainer.options.config import STOPS
from ...trainer.options.masking import shareable
from ...trainer.options.texts import change_text
from ...trainer.progress.objective import Objective, ReturnKey
from ...trainer.progress.records import Figures, Summary, own_entries, row_type
from ...trainer.storage.folder import RunFolder
from ...trainer.storage.metrics import lines
from ...trainer.storage.migrations import with_task_return
from ...trainer.storage.stored_scores import StoredScore, read_scores
from .curves import Columns

# More points than a chart has pixels to tell apart, however long the run.
MOST_ROWS = 400
MOST_CHARTS = 24  # of the user's own figures
_HISTOGRAM_BARS = 8
# A change of these options gets no mark on the curves.
_UNMARKED = (*STOPS, "csv", "tensorboard", "checkpoint_seconds", "keep_checkpoints")

_COLUMNS = [
    *("env_steps", "updates", "episodes", "train_seconds", "steps_per_second", "recent_episodes"),
    *("mean_return", "task_return", "min_return", "max_return", "mean_length"),
    *("staleness_mean", "staleness_max", "replay_staleness", "queue_depth"),
    *("policy_loss", "value_loss", "entropy", "mean_rho"),
]
_RETURNS = ("mean_return", "task_return", "min_return", "max_return")
_SO_FAR = ["staleness_so_far", "stalest_so_far"]
# The columns that self-play's evaluations add. What follows the slash is the title of the chart.
WIN_RATE = "self-play/Win rate against a random player"
RATING = "self-play/Rating, where a random player has 0"


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What a run's files say, and the figures and curves that reports derive from them."""

    name: str
    folder: RunFolder
    settings: dict[str, Any]  # its options
    summary: Summary  # as of the last checkpoint, so possibly older than the rows
    status: str  # the summary's, or "crashed"
    rows: int  # of its metrics
    latest: Figures  # of the last row, or else of the summary
    scores: list[StoredScore]  # what `eval` has found

    @classmethod
    def read(cls, path: Path, name: str) -> "RunRecord":
        """Read a folder, and change nothing in it."""
        folder = RunFolder(path)
        settings, summary = folder.settings(), folder.summary()
        rows = sum(1 for _ in lines(folder.metrics_file))
        status: str = summary.status
        if status == "running" and not folder.lock.in_use():
            status = "crashed"
        latest = with_task_return(folder.last_row() or summary, settings)
        return cls(name, folder, settings, summary, status, rows, latest, read_scores(folder))

    @property
    def objective(self) -> Objective:
        """What the run is judged by."""
        return self.summary.objective

    @property
    def return_key(self) -> ReturnKey:
        """The key of the return that the run's page shows first."""
        has_both = self.has_wrappers and self.latest.task_return is not None
        return self.objective.returns if has_both else "mean_return"

    @property
    def newest(self) -> Figures:
        """The last metrics row while it is ahead of the summary, which otherwise knows more."""
        return self.latest if self.latest.updates > self.summary.updates else self.summary

    @property
    def task_changed_at(self) -> int:
        """The step at which the run's environment last changed, or -1 if it never did."""
        return max((c.env_steps for c in self.summary.changes if "task" in c.options), default=-1)

    @property
    def times(self) -> Times:
        """Each role's seconds by part. Only the final summary has the actors' last report."""
        ended = self.status not in ("running", "crashed")
        return (self.summary if ended else self.latest).time

    @property
    def has_wrappers(self) -> bool:
        """Whether the run's mean return is, or may be, other than the task's own."""
        wrapped, own = self.latest.mean_return, self.latest.task_return
        return (own is None and wrapped is not None) or wrappers_change(wrapped, own)

    @property
    def speed(self) -> float | None:
        """The run's steps a second, or None before its first update."""
        latest = self.latest
        return latest.env_steps / latest.train_seconds if latest.train_seconds else None

    @property
    def is_off_policy(self) -> bool:
        """Whether the run learns only from a replay buffer, where staleness means nothing."""
        return issubclass(algorithm_named(self.settings["algo"]), OffPolicy)

    @functools.cached_property
    def changes(self) -> list[dict[str, Any]]:
        """The changes by resumes that bear on the curves: their steps, seconds and text."""
        found: list[dict[str, Any]] = []
        for change in self.summary.changes:
            if text := change_text({n: x for n, x in change.options.items() if n not in _UNMARKED}):
                found.append({"env_steps": change.env_steps, "text": text})
        seconds = self.folder.seconds_at([change["env_steps"] for change in found])
        return [change | {"train_seconds": at} for change, at in zip(found, seconds, strict=True)]

    @functools.cached_property
    def evaluations(self) -> Columns:
        """The evaluations during training as columns, thinned to at most `MOST_ROWS`."""
        found = self.folder.evaluations()
        found = found[:: -(len(found) // MOST_ROWS + 1)][::-1]
        names = {name: name for name in ("env_steps", "mean_return", "task_return")}
        names |= {WIN_RATE: "win_rate", RATING: "rating"} if self.objective.against else {}
        columns: Columns = {"train_seconds": [seconds for _, seconds in found]}
        for column, field in names.items():
            columns[column] = [getattr(score, field) for score, _ in found]
        return columns

    def histogram(self) -> dict[str, float]:
        """The share of the samples at each staleness, or in each range if there are many."""
        if self.is_off_policy:
            return _replay_histogram(self.summary.replay.staleness.histogram)
        counts = {int(lag): n for lag, n in self.summary.staleness.histogram.items() if n}
        least, most = min(counts, default=0), max(counts, default=-1)
        width = max(most - least, 0) // _HISTOGRAM_BARS + 1
        shares = {}
        for low in range(least, most + 1, width):
            high = min(low + width - 1, most)
            samples = sum(n for lag, n in counts.items() if low <= lag <= high)
            shares[f"{low} to {high}" if high > low else str(low)] = samples / sum(counts.values())
        return shares

    def columns(self, versions: Iterable[int] = ()) -> Columns:
        """The metrics by name, thinned to about `MOST_ROWS` that include the rows of `versions`.

        The user's own figures are named info/KEY and logged/KEY. A column NAME_so_far covers every
        earlier row as well.
        """
        wanted, count, algo = set(versions), self.rows, self.settings["algo"]
        read = [*_COLUMNS, *own_entries(algo)]
        chosen = set(np.linspace(0, count - 1, min(count, MOST_ROWS)).round().astype(int).tolist())
        kept, own = list[dict[str, Any]](), dict[str, None]()
        steps, lags, stalest = 0, 0.0, 0  # over all rows so far
        rows = itertools.islice(self.folder.metrics(row_type(algo)), count)
        for index, row in enumerate(rows):
            steps, lags = row.env_steps, lags + row.staleness_mean * (row.env_steps - steps)
            stalest = max(stalest, row.staleness_max)
            if index in chosen or row.updates in wanted:
                extra = {f"info/{key}": x for key, x in row.info.items()}
                extra |= {f"logged/{key}": value for key, value in row.logged.items()}
                extra |= {f"entropies/Entropy of part {k}": x for k, x in row.entropies.items()}
                extra |= {f"agents/Training return of {name}": x for name, x in row.agents.items()}
                own |= dict.fromkeys(extra)
                so_far = lags / (steps or 1), stalest
                figures = *(getattr(row, name) for name in read), *so_far
                kept.append(extra | dict(zip(read + _SO_FAR, figures, strict=True)))
        names = *read, *_SO_FAR, *list(own)[:MOST_CHARTS]
        columns = {name: [row.get(name) for row in kept] for name in names}
        # The first update has no scale for its rewards yet, and its losses would flatten the rest.
        if count > 1 and columns["updates"][0] == 1 and self.settings["normalize_rewards"]:
            columns["policy_loss"][0] = columns["value_loss"][0] = None
        if not self.objective.training_counts:
            columns |= {name: [None] * len(kept) for name in _RETURNS}
        if not self.has_wrappers:
            columns["task_return"] = columns["mean_return"]
        if self.is_off_policy:
            columns["staleness_mean"] = [None] * len(kept)
        if not any(columns["value_loss"]):  # it has no critic
            columns["value_loss"] = [None] * len(kept)
        return columns


def _replay_histogram(histogram: dict[str, int]) -> dict[str, float]:
    """The share of replayed samples at each age, in powers of two. The youngest share a bar."""
    counts = sorted((int(age), count) for age, count in histogram.items() if count)
    shares, total, low, held = {}, sum(count for _, count in counts), 0, 0
    for place, (age, count) in enumerate(counts):
        held += count
        if place >= len(counts) - _HISTOGRAM_BARS:
            high = max(2 * age - 1, 0)
            shares[f"{low:,} to {high:,}" if high > low else str(low)] = held / total
            low, held = high + 1, 0
    return shares


def read_runs(paths: list[Path]) -> list[RunRecord]:
    """Read run folders. Each is named by as much of its path as tells it from the others."""
    parts = list(dict.fromkeys(path.resolve().parts for path in paths))
    depth = next(n for n in itertools.count(1) if len({p[-n:] for p in parts}) == len(parts))
    runs = [RunRecord.read(Path(*p), readable(Path(*p[-depth:]))) for p in parts]
    # Pages get shared, so nothing that is shown of a run may be private.
    fields = "name", "settings", "summary", "scores"
    masked = shareable([{name: getattr(run, name) for name in fields} for run in runs])
    return [dataclasses.replace(run, **own) for run, own in zip(runs, masked, strict=True)]
