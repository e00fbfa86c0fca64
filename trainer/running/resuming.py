"""Prepares a checkpoint for a resume: its stop rules, its scores, its actors and its buffer."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...core.errors import InputError
from ...learner.update.optimiser import learning_rate
from ..options.config import STOPS, Config
from ..options.masking import without_credentials
from ..options.texts import change_text
from ..planning.plan import Plan
from ..progress.counters import Change, Check, EvaluationHistory
from ..progress.returns import MIN_EPISODES, ReturnWindow
from ..storage.checkpoint import Checkpoint
from ..storage.replay_store import aside_folder
from ..storage.writer import RunWriter

_SCHEDULE = {"lr", "lr_schedule", "lr_horizon", "lr_floor"}
# These may change even if the run has nothing left to train.
_FREE = {*STOPS, "lr_horizon", "engine", "address", "device", "csv", "tensorboard"}
_ENVIRONMENT = {"env", "env_args"}
# An actor's snapshot is of use only to one just like it.
_ACTORS = {*_ENVIRONMENT, "actors", "envs_per_actor", "native"}
_Changes = dict[str, dict[str, Any]]  # the "old" and the "new" value of each option


class Resumed(NamedTuple):
    """What a run goes on from."""

    checkpoint: Checkpoint
    is_changed: bool  # it would train on something else, or in another way


def prepare_resume(
    folder: RunWriter,
    checkpoint: Checkpoint,
    plan: Plan,
    changes: Mapping[str, Any],
    keep_buffer: bool,
    notify: Callable[[str], None],
) -> Resumed:
    """Bring a checkpoint in line with the new plan. Its counters change in place; no file does."""
    config, resumes = plan.config, checkpoint.counters.resumes
    options = {
        name: {"old": old, "new": getattr(config, name)}
        for name, old in folder.settings().items()
        if old != getattr(config, name) and name != "note"
    }
    # A run that was given a function knows it only by its name.
    is_renamed = not config.env and folder.env_name() not in (None, plan.task.factory.name)
    has_new_env = bool(options.keys() & _ENVIRONMENT) or is_renamed
    if "target_return" in changes or "target_return" in options:
        resumes.past_target = False
    elif any(getattr(config, name) for name in changes.keys() & {"steps", "seconds"}):
        resumes.past_target = checkpoint.counters.progress.steps_to_target is not None

    needs_training = has_new_env or options.keys() - _FREE
    reason = _why_spent(checkpoint, config) if has_new_env else why_finished(checkpoint, plan)
    if needs_training and reason:
        raise InputError(f"{folder.path} has nothing left to train, so it stays as it is: {reason}")
    _announce(options, config, checkpoint.learner.env_steps, notify)
    if options.keys() & _ACTORS:
        checkpoint.counters.progress.snapshots.clear()
        checkpoint.counters.progress.window.least = max(MIN_EPISODES, plan.environments)

    options |= _record_task(checkpoint, plan, has_new_env)
    checkpoint = _forget_outdated_scores(folder, checkpoint, config, options.keys(), notify)
    if keep_buffer and "task" not in options:  # otherwise it is about this change of task
        checkpoint = _with_buffer_back(checkpoint, notify)
    elif "task" in options and checkpoint.replay and not keep_buffer:
        checkpoint = _with_buffer_aside(folder, checkpoint, notify)
    if options:
        resumes.changes.append(Change(checkpoint.learner.env_steps, options))
    return Resumed(checkpoint, is_changed=bool(options.keys() - _FREE))


def _announce(options: _Changes, config: Config, steps: int, notify: Callable[[str], None]) -> None:
    """Tell the user which options change, and what that makes of the learning rate."""
    if shown := {n: x for n, x in options.items() if n not in (*STOPS, "lr_horizon")}:
        notify(f"From step {steps:,} on, this changes: {change_text(without_credentials(shown))}.")
    if options.keys() & _SCHEDULE:
        notify(_describe_rate(config, steps))


def _record_task(checkpoint: Checkpoint, plan: Plan, has_new_env: bool) -> _Changes:
    """Put the plan's task in the counters. Returns a change of "task" if it behaves differently."""
    resumes, task, old = checkpoint.counters.resumes, plan.task, checkpoint.counters.resumes.task
    is_same = resumes.is_of(task) and (old or not has_new_env)
    if not is_same and _why_spent(checkpoint, plan.config):
        return {}  # the run will take no step of the new task
    resumes.task, resumes.behaviour = task.fingerprint, task.behaviour
    return {} if is_same else {"task": {"old": old, "new": task.fingerprint}}


def _with_buffer_aside(
    folder: RunWriter, checkpoint: Checkpoint, notify: Callable[[str], None]
) -> Checkpoint:
    """The checkpoint with its replay buffer set aside, because the environment has changed."""
    steps = checkpoint.counters.resumes.emptied_at = checkpoint.learner.env_steps
    rows = sum(segment.rows for segment in checkpoint.replay)
    notify(
        f"The replay buffer starts empty, since its {rows:,} steps are of the old environment. "
        f"They will be kept in {aside_folder(folder, steps)}. If the change leaves the "
        "rewards and the dynamics alone, resume with --keep-buffer to go on with them."
    )
    return replace(
        checkpoint, replay=(), set_aside=checkpoint.set_aside | {steps: checkpoint.replay}
    )


def _with_buffer_back(checkpoint: Checkpoint, notify: Callable[[str], None]) -> Checkpoint:
    """The checkpoint with the buffer that was set aside last, in front of the steps since."""
    if not (set_aside := dict(checkpoint.set_aside)):
        return checkpoint
    segments = set_aside.pop(at := max(set_aside))
    checkpoint.counters.resumes.emptied_at = max(set_aside, default=0)
    notify(f"The replay buffer takes back the steps that were set aside at step {at:,}.")
    return replace(checkpoint, replay=(*segments, *checkpoint.replay), set_aside=set_aside)


def _forget_outdated_scores(
    folder: RunWriter,
    checkpoint: Checkpoint,
    config: Config,
    changed: Collection[str],
    notify: Callable[[str], None],
) -> Checkpoint:
    """Clear the counters that the `changed` options outdate. Returns the checkpoint to use."""
    progress = checkpoint.counters.progress
    if "task" in changed:
        notify(_forget_evaluations(folder, checkpoint, "The environment"))
        progress.window = ReturnWindow(progress.window.least)
        progress.steps_to_target = progress.seconds_to_target = progress.peak = None
    elif "eval_env_args" in changed:
        notify(_forget_evaluations(folder, checkpoint, "The held-out environment"))
    if "eval_env_args" in changed:
        checkpoint.counters.evaluations.history.clear()
    if "eval_every" in changed and not config.eval_every:  # the best goes by training from here
        notify(f"The best policy so far will be kept as {folder.set_best_aside(checkpoint).name}.")
        counters = replace(checkpoint.counters, evaluations=EvaluationHistory(), check=Check())
        checkpoint = replace(checkpoint, counters=counters)
    return checkpoint


def _describe_rate(config: Config, steps: int) -> str:
    """Sentences on the learning rate at this step, and on its course from there."""
    now, horizon = learning_rate(config, steps), config.lr_horizon or 0
    if config.lr_schedule == "constant" or not horizon:
        return f"The learning rate now stays at {now:g}."
    course = f"falls until step {horizon:,}" if steps < horizon else "stays at its floor"
    return (
        f"The learning rate now {course}, as it would in a new run with these options. It is "
        f"{now:.3g} here. With --lr-schedule constant, it would be {config.lr:g}."
    )


def _forget_evaluations(folder: RunWriter, checkpoint: Checkpoint, what: str) -> str:
    """Outdate the evaluations, since `what` has changed. Returns a notice for the user."""
    kept, evaluations = folder.set_best_aside(checkpoint), checkpoint.counters.evaluations
    evaluations.last, evaluations.rated, evaluations.lead = None, [], "none"
    evaluations.outdated, checkpoint.counters.check.verdict = evaluations.leader is not None, None
    return (
        f"{what} has changed since the checkpoint, so scores start afresh. "
        f"The best policy so far will be kept as {kept.name}."
    )


def _why_spent(checkpoint: Checkpoint, config: Config) -> str | None:
    """A message if the run has used up its steps or its seconds, with how to give it more."""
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


def why_finished(checkpoint: Checkpoint, plan: Plan) -> str | None:
    """Why a run would stop at once, and how to train on. None if it has more to train."""
    if reason := _why_spent(checkpoint, plan.config):
        return reason
    counters, target = checkpoint.counters, plan.target
    if not (target and counters.resumes.stops_at(plan.config.target_return)):
        return None
    if not counters.progress.window.solves(target, plan.environments):
        return None
    return (
        f"it is at its target of {target.value:g}. To train on, give --steps, --seconds or another "
        "--target-return."
    )
