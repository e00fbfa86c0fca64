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

    @functools.cached_property
    def evaluations(self) -> Columns:
        """Its periodic ones."""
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
    """A run on its own keeps its name. Several are named after the options that set them apart."""
    groups: dict[str, list[RunRecord]] = {}
    for run in runs:
        key = (
            run.summary.env,
            run.summary.task,
            run.settings | {"seed": 0, "note": ""},
            [c["text"] for c in run.changes()],
        )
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
    """Those in which any two runs differ."""
    first = runs[0].settings
    names = (name for name in first if name != "note")
    return [name for name in names if any(run.settings[name] != first[name] for run in runs)]
