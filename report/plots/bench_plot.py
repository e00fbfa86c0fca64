"""A benchmark's results as a picture."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from ...experiments.analysis.findings import efficiency, swept_option
from ...experiments.analysis.results import Results, Row
from ...trainer.display import brief
from ...trainer.options.masking import shareable
from ..colours import COLOURS, colours
from ..content.bench_table import Column, columns_of, method, provenance, time_shares, title
from ..content.curves import curves_as_columns, evaluation_name
from .style import GREY, count_ticks, picture

_PART_COLOURS = {
    "environment": COLOURS[2],
    "simulated": COLOURS[3],
    "inference": COLOURS[4],
    "gradient": COLOURS[0],
    "transport": COLOURS[1],
    "bookkeeping": COLOURS[5],
    "waiting": "#CCCCCC",
}


def save(results: Results, path: Path) -> None:
    """Draw the picture of this kind of benchmark."""
    results = shareable(results)
    draw, rows, columns = {
        "throughput": (_throughput, 1, 2),
        "scaling": (_scaling, 2, 2),
        "modes": (_variants, 2, 2),
        "compare": (_variants, 2, 2),
    }[results.kind]
    with picture(
        path, title(results), f"{method(results)}\n{provenance(results)}", rows, columns
    ) as axes:
        draw(results, axes)


def intervals(rows: list[Row], figure: str) -> Any:
    """Medians, lows and highs, with NaN, which is not drawn, for what is infinite."""
    estimates = (row.figures[figure] for row in rows)
    return np.array([(e.median, e.low, e.high) for e in estimates], float).T


def _throughput(results: Results, axes: list[Any]) -> None:
    row = results.rows[0]
    cores = min(row.config["actors"], results.machine["cores"])
    rates = {
        f"bare x {cores}": cores * (row.figures["bare_per_second"].median or 0),
        "collected": row.figures["collected_per_second"].median or 0,
        "trained": row.figures["steps_per_second"].median or 0,
    }
    bars = axes[0].barh(list(rates), list(rates.values()), color=[GREY, COLOURS[4], COLOURS[0]])
    axes[0].bar_label(
        bars, [brief(rate) if rate else "unknown" for rate in rates.values()], padding=4
    )
    axes[0].set(title=f"Steps per second ({row.label})", xmargin=0.15)
    count_ticks(axes[0].xaxis)

    legend = {}
    for role, parts in reversed(time_shares(row).items()):
        left = 0.0
        for part, share in parts.items():
            legend[part] = axes[1].barh(role, share, left=left, color=_PART_COLOURS[part])
            left += share
    axes[1].set(title="Where the time goes", xlim=(0, 1))
    axes[1].xaxis.set_major_formatter("{x:.0%}")
    axes[1].legend(legend.values(), legend, loc="center left", bbox_to_anchor=(1, 0.5))


def _scaling(results: Results, axes: list[Any]) -> None:
    rows, swept = results.timed_rows, swept_option(results)
    # With both swept, each pair has its place.
    counts = [row.config[swept] for row in rows] if swept else [2**n for n in range(len(rows))]
    ticks = [f"{row.config['actors']} x {row.config['learner_threads']}" for row in rows]
    label = swept.replace("_", " ") if swept else "actors x learner threads"
    panels = {
        "steps_per_second": (axes[0], "Steps per second"),
        "staleness_mean": (axes[2], "Mean staleness"),
        "mean_return": (axes[3], "Mean return at the end"),
    }
    for figure, (panel, name) in panels.items():
        median, low, high = intervals(rows, figure)
        panel.plot(counts, median, "o-", color=COLOURS[0])
        panel.fill_between(counts, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
        panel.set_title(name)
    axes[1].plot(
        counts, np.array([efficiency(results, r) for r in rows], float), "o-", color=COLOURS[0]
    )
    unit = "thread" if swept == "learner_threads" else "actor"
    axes[1].set_title(f"Efficiency: speed per {unit}, against the fewest")
    axes[1].yaxis.set_major_formatter("{x:.0%}")
    count_ticks(axes[0].yaxis)
    for panel in axes[:3]:
        panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
    for panel in axes:
        panel.set(xscale="log", xlabel=label)
        panel.set_xticks(counts, map(str, counts) if swept else ticks)
        panel.minorticks_off()


def _curves(results: Results, label: str, which: str) -> dict[str, Any]:
    found = curves_as_columns([getattr(t, which) for t in results.trials if t.label == label])
    return {name: np.array(values, float) for name, values in found.items()}


def _variants(results: Results, axes: list[Any]) -> None:
    labels, lines = [row.label for row in results.rows], {}
    axes[0].figure.set_figheight(max(axes[0].figure.get_figheight(), 0.9 * len(labels)))
    for label, colour in zip(labels, colours(len(labels)), strict=True):
        line, evaluated = (_curves(results, label, which) for which in ("curve", "evaluations"))
        for panel, axis in zip(axes, ("train_seconds", "env_steps"), strict=False):
            if "mean_return" in line:
                [lines[label]] = panel.plot(line[axis], line["mean_return"], color=colour)
                band = line["mean_return:low"], line["mean_return:high"]
                panel.fill_between(line[axis], *band, color=colour, alpha=0.15, linewidth=0)
            if "mean_return" in evaluated:
                panel.plot(evaluated[axis], evaluated["mean_return"], "--", color=colour)
    dashed = evaluation_name(results.objective)
    dashed = f"; dashed: {dashed}" if any(trial.evaluations for trial in results.trials) else ""
    axes[0].set(title="Return against time: median and range of seeds", xlabel="seconds")
    axes[1].set(title=f"Return against steps{dashed}", xlabel="steps")
    count_ticks(axes[1].xaxis)
    if results.target_on_curves is not None:
        for panel in axes[:2]:
            panel.axhline(results.target_on_curves, color=GREY, ls=":")
    if 0 < len(lines) <= len(COLOURS):  # more would hide the curves; the panels below name them
        axes[0].legend(lines.values(), lines, loc="lower right")

    drawn = [c for c in columns_of(results) if any(x is not None for e in c.cells for x in e.runs)]
    shown = [column for column in drawn if column.figure != "steps_to_target"]
    for panel, column in zip(axes[2:], shown, strict=False):
        _spread(panel, labels, column)


def _spread(panel: Any, labels: list[str], column: Column) -> None:
    for place, (cell, colour) in enumerate(zip(column.cells, colours(len(labels)), strict=True)):
        value, low, high, *runs = np.array([*cell[:3], *cell.runs], float)
        panel.plot(runs, np.full(len(runs), place + 0.2), ".", color=colour, alpha=0.5)
        panel.plot([low, high], [place, place], color=colour, linewidth=3)
        panel.plot(value, place, "o", color=colour, markersize=9)
    names = (
        textwrap.fill(label, 30)
        + (f"\n{missed} of {len(cell.runs)} have none" if (missed := cell.runs.count(None)) else "")
        for label, cell in zip(labels, column.cells, strict=True)
    )
    panel.set_yticks(range(len(labels)), names)
    panel.set(title=column.heading.capitalize(), ylim=(len(labels) - 0.5, -0.5))
    if column.figure in ("seconds_to_target", "steps_per_second"):
        panel.set_xlim(0, 1.05 * panel.get_xlim()[1])
    if column.figure == "steps_per_second":
        count_ticks(panel.xaxis)
