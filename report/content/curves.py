"""The curves of a chart: a line for one run, or a line with a band for the seeds of a setting."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...experiments.analysis.results import Curve
from ...trainer.progress.objective import Objective

Columns = dict[str, list[Any]]  # a value for each point of a curve, by the figure's name

_POINTS = 200


def evaluation_name(objective: Objective) -> str:
    """What the curve of a run's evaluations is called."""
    return objective.label if objective.by_evaluation else "evaluation"


def curves_note(objective: Objective, has_evaluations: bool) -> str:
    """A note on how a chart's curves were played, since training and evaluation differ."""
    evaluations = "evaluations, under the likeliest actions"
    if not objective.training_counts:
        return f"{evaluations} against a random player"
    training = "in training, under sampled actions"
    return f"solid: {training}; dashed: {evaluations}" if has_evaluations else training


def merged(runs: Sequence[Mapping[str, Sequence[Any]]]) -> Columns:
    """Several runs as one: each column's median, with its extremes as NAME:low and NAME:high.

    A run that has ended keeps its last values, or the line would jump to the runs that are left.
    """
    runs = [run for run in runs if run["env_steps"]]
    if not runs:
        return {"env_steps": [], "train_seconds": []}
    steps = np.unique(np.concatenate([run["env_steps"] for run in runs]))
    grid = steps[np.unique(np.linspace(0, len(steps) - 1, _POINTS).round().astype(int))]
    columns: Columns = {"env_steps": grid.tolist()}
    for name in dict.fromkeys(name for run in runs for name in run if name != "env_steps"):
        curves = np.full((len(runs), len(grid)), np.nan)
        for curve, run in zip(curves, runs, strict=True):
            values = np.array(run.get(name, ()), float)
            if (known := np.isfinite(values)).any():
                curve[:] = np.interp(grid, np.array(run["env_steps"])[known], values[known], np.nan)
        with warnings.catch_warnings(action="ignore"):  # of points at which no run has a value
            low, median, high = np.nanmin(curves, 0), np.nanmedian(curves, 0), np.nanmax(curves, 0)
        for key, found in ((name, median), (f"{name}:low", low), (f"{name}:high", high)):
            columns[key] = [None if np.isnan(x) else float(f"{x:.5g}") for x in found]
    return columns


def with_bands(run: Columns) -> Columns:
    """One run's columns with bands: the range of its episodes, and its staleness up to the most."""
    ends = {"mean_return:low": "min_return", "mean_return:high": "max_return"}
    ends |= {"staleness_mean:low": "staleness_mean", "staleness_mean:high": "staleness_max"}
    return run | {band: run[name] for band, name in ends.items()}


def merged_curves(curves: Sequence[Curve]) -> Columns:
    """The return curves of a setting's seeds, as the columns of one line with a band."""
    names = "env_steps", "train_seconds", "mean_return"
    return merged([dict(zip(names, zip(*own, strict=True), strict=True)) for own in curves if own])
