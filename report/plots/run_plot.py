"""The return and loss curves of runs as a picture."""

from pathlib import Path

import numpy as np

from ..colours import colours
from ..content.comparing import scored_by
from ..content.settings import Setting
from .style import GREY, count_ticks, picture

_RETURNS = {"mean_return": "Mean return", "task_return": "Mean return without wrappers"}
_PANELS = {
    "policy_loss": "Policy loss",
    "value_loss": "Value loss",
    "entropy": "Entropy",
}


def save(settings: list[Setting], path: Path) -> None:
    """Draw each setting in a colour of its own. A band spans its seeds, or one run's episodes."""
    runs = [run for setting in settings for run in setting.runs]
    title = ", ".join(dict.fromkeys(run.summary.env for run in runs))
    simulated = ((s.name, s.runs[0].summary.simulated) for s in settings)
    footer = "\n".join(f"{name}: simulated {what}" for name, what in simulated if what)
    # Where wrappers change the rewards, only the task's own have one scale and a threshold.
    wrapped = any(run.has_wrappers for run in runs)
    own = scored_by(runs) == "task_return" or any(
        r.summary.target_of != "mean_return" for r in runs
    )
    key = "task_return" if wrapped and own else "mean_return"
    dashed = (
        "\nsolid: training, sampled; dashed: evaluations, likeliest actions"
        if any(s.evaluations["env_steps"] for s in settings)
        else ""
    )
    panels = {key: _RETURNS[key] + dashed, **_PANELS}
    with picture(path, title, footer, 2, 2) as axes:
        lines = []
        for setting, colour in zip(settings, colours(len(settings)), strict=True):
            columns = {name: np.array(values, float) for name, values in setting.columns.items()}
            steps = columns["env_steps"]
            marker = "o" if len(steps) == 1 else None  # one point makes no line
            for panel, name in zip(axes, panels, strict=True):
                [line] = panel.plot(steps, columns.get(name, ()), color=colour, marker=marker)
                if f"{name}:low" in columns:
                    band = columns[f"{name}:low"], columns[f"{name}:high"]
                    panel.fill_between(steps, *band, color=colour, alpha=0.12, linewidth=0)
            lines.append(line)
            if (evaluated := setting.evaluations)["env_steps"]:
                axes[0].plot(
                    evaluated["env_steps"], np.array(evaluated[key], float), "--", color=colour
                )
            for change in (change for run in setting.runs for change in run.changes()):
                axes[0].axvline(change["env_steps"], color=colour, ls=":")
        held = (run for run in runs if not run.has_wrappers or run.summary.target_of == key)
        for target in {run.summary.target_return for run in held} - {None}:
            axes[0].axhline(target, color=GREY, ls=":")
        for panel, name in zip(axes, panels.values(), strict=True):
            panel.set(title=name, xlabel="steps")
            count_ticks(panel.xaxis)
        axes[0].legend(lines, [setting.name for setting in settings], loc="lower right")
