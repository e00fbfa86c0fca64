"""The return and loss curves of runs as a picture."""

import itertools
from pathlib import Path

import numpy as np

from .plotting import COLOURS, GREY, count_ticks, picture
from .runs import RunRecord

_PANELS = {
    "mean_return": "Mean return",
    "policy_loss": "Policy loss",
    "value_loss": "Value loss",
    "entropy": "Entropy",
}


def save(runs: list[RunRecord], path: Path) -> None:
    """Draw each run in a colour of its own. The band spans the lowest and highest episodes."""
    title = ", ".join(dict.fromkeys(run.summary["env"] for run in runs))
    simulated = (
        f"{r.name}: simulated {r.summary['simulated']}" for r in runs if r.summary["simulated"]
    )
    with picture(path, title, "\n".join(simulated), 2, 2) as axes:
        lines = []
        for run, colour in zip(runs, itertools.cycle(COLOURS)):
            columns = {name: np.array(values, float) for name, values in run.columns().items()}
            steps = columns["env_steps"]
            marker = "o" if len(steps) == 1 else None  # one point makes no line
            for panel, name in zip(axes, _PANELS, strict=True):
                [line] = panel.plot(steps, columns[name], color=colour, marker=marker)
            lines.append(line)
            band = columns["min_return"], columns["max_return"]
            axes[0].fill_between(steps, *band, color=colour, alpha=0.15 / len(runs), linewidth=0)
        for target in {run.summary["target_return"] for run in runs} - {None}:
            axes[0].axhline(target, color=GREY, ls=":")
        for panel, name in zip(axes, _PANELS.values(), strict=True):
            panel.set(title=name, xlabel="steps")
            count_ticks(panel.xaxis)
        axes[0].legend(lines, [run.name for run in runs], loc="lower right")
