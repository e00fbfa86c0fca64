"""A benchmark's results as a picture."""

from pathlib import Path
from typing import Any

import numpy as np

from ..trainer.display import brief
from ..trainer.experiments.findings import efficiency, swept_option
from ..trainer.experiments.results import Results, Row
from .bench_table import interval_name, provenance, time_shares, title
from .plotting import COLOURS, GREY, count_ticks, picture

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
    draw, rows, columns = {
        "throughput": (_throughput, 1, 2),
        "scaling": (_scaling, 2, 2),
        "modes": (_modes, 2, 2),
    }[results.kind]
    with picture(path, title(results), provenance(results), rows, columns) as axes:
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
    axes[0].bar_label(bars, [brief(rate) for rate in rates.values()], padding=4)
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
    rows, swept = results.rows, swept_option(results)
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


def _modes(results: Results, axes: list[Any]) -> None:
    for row, colour in zip(results.rows, COLOURS, strict=False):
        curves = [np.array(t.curve) for t in results.trials if t.label == row.label and t.curve]
        for panel, column in ((axes[0], 1), (axes[1], 0)) if curves else ():
            # Only where every run has a value, so that the band never stands for fewer.
            grid = np.linspace(
                max(curve[0, column] for curve in curves),
                min(curve[-1, column] for curve in curves),
                200,
            )
            returns = [np.interp(grid, curve[:, column], curve[:, 2]) for curve in curves]
            low, median, high = np.quantile(returns, [0.25, 0.5, 0.75], axis=0)
            panel.plot(grid, median, color=colour, label=row.label)
            panel.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    axes[0].set(title="Return against time: median and quartiles", xlabel="seconds")
    axes[1].set(title="Return against steps", xlabel="steps")
    count_ticks(axes[1].xaxis)
    if results.target_return is not None:
        for panel in axes[:2]:
            panel.axhline(results.target_return, color=GREY, ls=":", label="target")
    if axes[0].lines:
        axes[0].legend(loc="lower right")

    _spread(
        results, axes[2], "steps_per_second", f"Steps/s: runs, median, {interval_name(results)}"
    )
    count_ticks(axes[2].xaxis)
    if any(row.solved for row in results.rows):
        _spread(results, axes[3], "seconds_to_target", "Seconds to the target")
        axes[3].set_yticklabels([f"{r.label}\n{r.solved} of {r.runs} solved" for r in results.rows])
    else:
        _spread(results, axes[3], "final_score", "Final score")


def _spread(results: Results, panel: Any, figure: str, name: str) -> None:
    medians, lows, highs = intervals(results.rows, figure)
    for place, (row, colour) in enumerate(zip(results.rows, COLOURS, strict=False)):
        values = np.array(results.values(row.label, figure), float)
        panel.plot(values, np.full(len(values), place + 0.2), ".", color=colour, alpha=0.5)
        panel.plot([lows[place], highs[place]], [place, place], color=colour, linewidth=3)
        panel.plot(medians[place], place, "o", color=colour, markersize=9)
    panel.set_yticks(range(len(results.rows)), [row.label for row in results.rows])
    panel.set(title=name, ylim=(len(results.rows) - 0.5, -0.5))
    if figure != "final_score":
        panel.set_xlim(0, 1.05 * panel.get_xlim()[1])
