"""Runs that differ only in their seed, taken together."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from ...trainer.diagnostics.forecast import Times
from ...trainer.options.texts import arguments_text
from .curves import Columns, merged, with_bands
from .run_record import RunRecord

_LONGEST_LABEL = 60


@dataclasses.dataclass
class Setting:
    """Runs that differ only in their seed: one line of a chart, and one column of a table."""

    name: str
    runs: list[RunRecord]

    @functools.cached_property
    def run_columns(self) -> list[Columns]:
        """The curves of each run, read once."""
        return [run.columns() for run in self.runs]

    @functools.cached_property
    def columns(self) -> Columns:
        """The setting's training curves, with their bands."""
        return merged(self.run_columns) if len(self.runs) > 1 else with_bands(self.run_columns[0])

    @functools.cached_property
    def evaluations(self) -> Columns:
        """The curves of the setting's evaluations during training."""
        each = [run.evaluations for run in self.runs]
        return merged(each) if len(each) > 1 else each[0]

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
    """Group runs into settings. One run keeps its name; several get that of their options."""
    groups: dict[str, list[RunRecord]] = {}
    for run in runs:
        options = run.settings | {"seed": 0, "note": ""}
        key = run.summary.env, run.summary.task, options, [change["text"] for change in run.changes]
        groups.setdefault(repr(key), []).append(run)
    differing = [name for name in differing_options(runs) if name != "seed"]
    labels = [
        arguments_text({n: first.settings[n] for n in differing}) for first, *_ in groups.values()
    ]
    usable = len(set(labels)) == len(labels) and all(0 < len(x) <= _LONGEST_LABEL for x in labels)

    def name(own: list[RunRecord], label: str) -> str:
        if len(own) == 1:
            return own[0].name
        stem, *others = {re.sub(r"-seed\d+$", "", run.name) for run in own}
        shared = not others and sum(run.name.startswith(f"{stem}-seed") for run in runs) == len(own)
        return label if usable else stem if shared else f"{own[0].name} and {len(own) - 1} more"

    return [Setting(name(*pair), pair[0]) for pair in zip(groups.values(), labels, strict=True)]


def differing_options(runs: Sequence[RunRecord]) -> list[str]:
    """The names of the options in which any two of the runs differ."""
    first = runs[0].settings
    names = (name for name in first if name != "note")
    return [name for name in names if any(run.settings[name] != first[name] for run in runs)]
