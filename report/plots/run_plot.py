"""The return and loss curves of runs as a picture."""

from pathlib import Path

from ..colours import colours
from ..content.comparing import scored_by
from ..content.settings import Setting
from .style import GREY, count_ticks, draw_band, draw_curve, picture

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
    own = "task_return" in (scored_by(runs), *(run.summary.target_of for run in runs))
    key = "task_return" if wrapped and own else "mean_return"
    panels = {key: _RETURNS[key], **_PANELS}
    if any(setting.evaluations["env_steps"] for setting in settings):
        panels[key] += "\nsolid: training, sampled; dashed: evaluations, likeliest actions"
    with picture(path, title, footer, rows=2, columns=2) as axes:
        lines = []
        for setting, colour in zip(settings, colours(len(settings)), strict=True):
            columns = setting.columns
            marker = "o" if len(columns["env_steps"]) == 1 else None  # one point makes no line
            for panel, name in zip(axes, panels, strict=True):
                line = draw_curve(panel, columns, "env_steps", name, color=colour, marker=marker)
                draw_band(panel, columns, "env_steps", name, color=colour, alpha=0.12)
            lines.append(line)
            if setting.evaluations["env_steps"]:
                draw_curve(axes[0], setting.evaluations, "env_steps", key, color=colour, ls="--")
            for change in (change for run in setting.runs for change in run.changes):
                axes[0].axvline(change["env_steps"], color=colour, ls=":")
        held = (run for run in runs if not run.has_wrappers or run.summary.target_of == key)
        for target in {run.summary.target_return for run in held} - {None}:
            axes[0].axhline(target, color=GREY, ls=":")
        for panel, name in zip(axes, panels.values(), strict=True):
            panel.set(title=name, xlabel="steps")
            count_ticks(panel.xaxis)
        axes[0].legend(lines, [setting.name for setting in settings], loc="lower right")
