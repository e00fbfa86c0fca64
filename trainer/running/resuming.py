"""What a resume changes of a run: its goals, its learning rate's schedule and its scores."""

from collections.abc import Mapping
from typing import Any

from ..options.checking import validate
from ..options.config import Config
from ..planning.plan import Plan
from ..progress.counters import Change
from ..progress.returns import ReturnWindow
from ..storage.folder import Checkpoint, RunFolder


def changed_config(config: Config, changes: Mapping[str, Any]) -> Config:
    """The run's options with these changes. Goals that are not among them stay."""
    unset = {"address": None} if "engine" in changes else {}
    new = validate(dict(config) | unset | dict(changes))
    horizon = config.lr_horizon
    # A rate that was to fall until the run's end gets the horizon of a new run of this length.
    spanned_the_run = horizon and config.steps and horizon >= config.steps
    if horizon and spanned_the_run and (new.steps is None or new.steps > horizon):
        return new.model_copy(update={"lr_horizon": new.steps})
    return new


def take_up(
    folder: RunFolder, checkpoint: Checkpoint, plan: Plan, changes: Mapping[str, Any]
) -> list[str]:
    """Bring a checkpoint's counters in line with the new plan. Returns what to tell the user."""
    config, counters, notices = plan.config, checkpoint.counters, []
    progress, resumes = counters.progress, counters.resumes
    if "target_return" in changes:
        resumes.past_target = False
    elif any(getattr(config, name) for name in changes.keys() & {"steps", "seconds"}):
        resumes.past_target = progress.steps_to_target is not None

    options = {
        name: {"old": old, "new": getattr(config, name)}
        for name, old in folder.config()
        if old != getattr(config, name)
    }
    if "lr_horizon" in options and config.lr_schedule != "constant":
        end = f"falls until step {config.steps:,}" if config.steps else f"stays at {config.lr:g}"
        notices.append(f"The learning rate now {end}, as it would in a new run of this length.")

    task = plan.task.fingerprint
    if resumes.task is None:  # an earlier release recorded none
        resumes.task = task
    if resumes.task != task and not used_up(checkpoint, config):
        kept = folder.set_best_aside(checkpoint)
        options["task"], resumes.task = {"old": resumes.task, "new": task}, task
        progress.window = ReturnWindow(progress.window.least)
        progress.steps_to_target = progress.seconds_to_target = progress.peak = None
        counters.evaluations.last, counters.evaluations.rated = None, []
        counters.evaluations.outdated = counters.evaluations.best is not None
        notices.append(
            "The environment has changed since the checkpoint, so scores start afresh. "
            f"The best policy so far is kept as {kept.name}."
        )
    if options:
        resumes.changes.append(Change(checkpoint.learner.env_steps, options))
    return notices


def used_up(checkpoint: Checkpoint, config: Config) -> str | None:
    """Says which of its steps and its seconds a run has none left of, and how to give it more."""
    progress, steps = checkpoint.counters.progress, checkpoint.learner.env_steps
    seconds, spent = max(progress.train_seconds, progress.stopped_seconds), {}
    if config.steps and steps >= config.steps:
        spent["--steps"] = f"{steps:,} of its {config.steps:,} steps"
    if config.seconds and seconds >= config.seconds:
        spent["--seconds"] = f"{seconds:.3g} of its {config.seconds:g} seconds"
    if not spent:
        return None
    return (
        f"it has had {' and '.join(spent.values())}. To train on, give {' and '.join(spent)} "
        "a larger total, or `none`."
    )
