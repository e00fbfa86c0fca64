"""A bench's results as a picture."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import astuple

from ...experiments.analysis.findings import efficiency, swept_option
from ...experiments.analysis.results import Results
from ...trainer.display import brief
from ...trainer.options.masking import shareable
from ..colours import COLOURS, colours
from ..content.bench_table import Column, columns_of, method, provenance, time_shares, title
from ..content.curves import evaluation_name, merged_curves
from .style import GREY, count_ticks, draw_band, draw_curve, picture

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
    """Draw the picture of a bench of any kind, and write it as a PNG."""
    results = shareable(results)
    draw = {"throughput": _draw_throughput, "scaling": _draw_scaling}.get(
        results.kind, _draw_settings
    )
    footer = f"{method(results)}\n{provenance(results)}"
    rows = 1 if results.kind == "throughput" else 2
    with picture(path, title(results, with_reasons=False), footer, rows=rows, columns=2) as axes:
        draw(results, axes)


def _draw_throughput(results: Results, axes: list[Any]) -> None:
    row = results.rows[0]
    cores = min(row.config["actors"], results.machine["cores"])
    rates = {
        f"bare x {cores}": cores * row.median("bare_per_second"),
        "collected": row.median("collected_per_second"),
        "trained": row.median("steps_per_second"),
    }
    bars = axes[0].barh(list(rates), list(rates.values()), color=[GREY, COLOURS[4], COLOURS[0]])
    texts = [brief(rate) if rate else "unknown" for rate in rates.values()]
    axes[0].bar_label(bars, texts, padding=4)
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


def _draw_scaling(results: Results, axes: list[Any]) -> None:
    rows, swept = results.timed_rows, swept_option(results)
    # If both actors and threads vary, the pairs are spaced evenly on the logarithmic axis.
    counts = [row.config[swept] for row in rows] if swept else [2**n for n in range(len(rows))]
    ticks = [f"{row.config['actors']} x {row.config['learner_threads']}" for row in rows]
    label = swept.replace("_", " ") if swept else "actors x learner threads"
    panels = {
        "steps_per_second": (axes[0], "Steps per second"),
        "staleness_mean": (axes[2], "Mean staleness"),
        "mean_return": (axes[3], "Mean return at the end"),
    }
    for figure, (panel, name) in panels.items():
        # None, for what is infinite, becomes NaN, which is not drawn.
        median, low, high = np.array([astuple(row.figures[figure]) for row in rows], float).T
        panel.plot(counts, median, "o-", color=COLOURS[0])
        panel.fill_between(counts, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
        panel.set_title(name)
    efficiencies = np.array([efficiency(results, row) for row in rows], float)
    axes[1].plot(counts, efficiencies, "o-", color=COLOURS[0])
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


def _draw_settings(results: Results, axes: list[Any]) -> None:
    labels, lines = [row.label for row in results.rows], {}
    axes[0].figure.set_figheight(max(axes[0].figure.get_figheight(), 0.9 * len(labels)))
    for label, colour in zip(labels, colours(len(labels)), strict=True):
        trained = merged_curves([trial.curve for trial in results.trials_of(label)])
        evaluated = merged_curves([trial.evaluations for trial in results.trials_of(label)])
        for panel, x in zip(axes, ("train_seconds", "env_steps"), strict=False):
            if "mean_return" in trained:
                lines[label] = draw_curve(panel, trained, x, "mean_return", color=colour)
                draw_band(panel, trained, x, "mean_return", color=colour, alpha=0.15)
            if "mean_return" in evaluated:
                draw_curve(panel, evaluated, x, "mean_return", color=colour, ls="--")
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
        _draw_spread(panel, labels, column)


def _draw_spread(panel: Any, labels: list[str], column: Column) -> None:
    """For each setting: a figure's value, its interval, and a dot for each run."""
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
