"""Fills a template with a page's data."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...trainer.options.texts import value_text
from ...trainer.progress.records import own_entries
from ..content.run_record import RunRecord
from .charts import Line

# The small charts that follow the user's own. A chart with nothing to show is left out.
_CHARTS = {
    "policy_loss": "Policy loss",
    "value_loss": "Value loss",
    "entropy": "Entropy",
    "steps_per_second": "Steps a second",
    "staleness_mean": "Staleness, in versions",
    "replay_staleness": "Age of replayed data, in versions",
    "queue_depth": "Queue depth, in trajectories",
}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_templates.filters["typed"] = value_text
_templates.tests["has_values"] = lambda columns, name: any(
    x is not None for x in columns.get(name, ())
)


def render(
    template: str,
    lines: Sequence[Line],
    changes: Sequence[Mapping[str, Any]] = (),
    **rest: Any,
) -> str:
    """A page as HTML. Everything given must be fit to share: nothing is masked here.

    Each of the `changes` marks the curves, and has a `text`, `env_steps` and `train_seconds`.
    """
    drawn = [line._asdict() for line in lines]
    return _templates.get_template(template).render(lines=drawn, changes=changes, **rest)


def small_charts(lines: Sequence[Line], runs: Sequence[RunRecord], large: str) -> dict[str, str]:
    """The title of each column that gets a small chart. The column `large` has its own."""
    known = dict.fromkeys(
        name
        for line in lines
        for name, values in line.columns.items()
        if any(value is not None for value in values)
    )
    own = (name for name in known if "/" in name and name.rpartition(":")[0] not in known)
    titles = {"mean_length": "Episode length"} | {x: x.partition("/")[2] for x in own} | _CHARTS
    for run in runs:
        titles |= {name: name.capitalize() for name in own_entries(run.summary.algo)}
    if any(run.has_wrappers for run in runs):
        wrapped = {"mean_return": "Return with wrappers", "task_return": "Return without wrappers"}
        titles = {name: title for name, title in wrapped.items() if name != large} | titles
    return {name: title for name, title in titles.items() if name in known}


def data_url(kind: str, data: bytes) -> str:
    """A file's bytes as a URL, so that the file can stand inside a page."""
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
