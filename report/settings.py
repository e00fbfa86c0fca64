"""Runs that differ only in their seed, taken together."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from ..trainer.experiments.request import label_of
from ..trainer.experiments.results import Comparison, Trial
from ..trainer.experiments.verdict import OWN_TASKS, compare
from .lines import Columns, merged, with_bands
from .runs import RunRecord, Times

_LONGEST_LABEL = 60


@dataclasses.dataclass
class Setting:
    """One line of a chart, and one column of a table."""

    name: str
    runs: list[RunRecord]

    @functools.cached_property
    def each(self) -> list[Columns]:
        """The curves of each run, read once."""
        return [run.columns() for run in self.runs]

    @functools.cached_property
    def columns(self) -> Columns:
        """Its curves, and their bands."""
        each = self.each
        return merged(each) if len(each) > 1 else with_bands(each[0])

    @property
    def times(self) -> Times:
        """Each role's seconds by part, over all its runs."""
        total: Times = {}
        for run in self.runs:
            for role, parts in run.times.items():
                for part, seconds in parts.items():
                    total.setdefault(role, {})[part] = total.get(role, {}).get(part, 0) + seconds
        return total


def grouped(runs: Sequence[RunRecord]) -> list[Setting]:
    """A run on its own keeps its name. Several are named after the options that set them apart."""
    groups: dict[str, list[RunRecord]] = {}
    for run in runs:
        groups.setdefault(repr((run.summary["env"], run.settings | {"seed": 0})), []).append(run)
    differing = [name for name in differing_options(runs) if name != "seed"]
    labels = [label_of({n: first.settings[n] for n in differing}) for first, *_ in groups.values()]
    usable = len(set(labels)) == len(labels) and all(0 < len(x) <= _LONGEST_LABEL for x in labels)

    def name(own: list[RunRecord], label: str) -> str:
        if len(own) == 1:
            return own[0].name
        stem, *others = {re.sub(r"-seed\d+$", "", run.name) for run in own}
        shared = not others and sum(run.name.startswith(f"{stem}-seed") for run in runs) == len(own)
        return label if usable else stem if shared else f"{own[0].name} and {len(own) - 1} more"

    return [Setting(name(*pair), pair[0]) for pair in zip(groups.values(), labels, strict=True)]


def differing_options(runs: Sequence[RunRecord]) -> list[str]:
    """Those in which any two runs differ."""
    first = runs[0].settings
    return [name for name in first if any(run.settings[name] != first[name] for run in runs)]


def compared(settings: Sequence[Setting]) -> Comparison:
    """By the returns of training, since a report evaluates nothing."""
    runs = [run for setting in settings for run in setting.runs]
    # Runs with one seed are no independent evidence.
    seeds = {
        (setting.name, run.settings["seed"]): _trial(setting.name, run, columns)
        for setting in settings
        for run, columns in zip(setting.runs, setting.each, strict=True)
    }
    targets = {run.summary["target_return"] for run in runs}
    caveats = [OWN_TASKS] * bool({"env_args", "wrappers"} & set(differing_options(runs)))
    caveats += ["Runs of a setting that share a seed count as one."] * (len(seeds) < len(runs))
    return compare(
        [setting.name for setting in settings],
        list(seeds.values()),
        targets.pop() if len(targets) == 1 else None,
        " ".join(caveats),
    )


def _trial(label: str, run: RunRecord, columns: Columns) -> Trial:
    if run.status == "failed":
        return Trial(label, run.settings["seed"], {}, [], "failed")
    score, stop = run.latest["mean_return"], run.settings["target_return"]
    figures: dict[str, Any] = {
        key: run.summary[key] for key in ("steps_to_target", "seconds_to_target")
    }
    # By how much a run overshot the target at which it stops says nothing.
    figures["final_score"] = score if score is None or stop is None else min(score, stop)
    figures["steps_per_second"] = run.speed
    points = zip(
        columns["env_steps"], columns["train_seconds"], columns["mean_return"], strict=True
    )
    return Trial(label, run.settings["seed"], figures, [p for p in points if p[2] is not None])
