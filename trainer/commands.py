"""Train, resume and evaluate, as the command line and the Python functions both do them."""

import contextlib
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from ..actors.evaluation import Evaluator
from ..actors.pulse import new_pulse
from ..actors.recipe import EnvSource
from ..actors.task import Task
from ..policy.errors import InputError
from ..policy.files import write_whole
from ..policy.policy import StoredPolicy
from . import engines
from .compiling import announcing
from .config import STOPS, Config, Playing, checked, validate
from .display import Display
from .folder import RunFolder, claim
from .plan import Plan, task_of
from .run import Callback, Run
from .signals import Signals


def train(
    planned: Callable[[], Plan],
    out: str | Path | None,
    progress: bool,
    signals: Signals,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Start a run in a new folder. Returns its summary."""
    launched, display = time.perf_counter(), Display(progress)
    _check_callback(callback)
    with announcing(display.remark, signals):
        plan = planned()
    with contextlib.ExitStack() as stack:
        # First, because a missing cluster must leave no folder, and Ray takes over SIGTERM.
        engine = stack.enter_context(engines.connect(plan.config))
        folder = RunFolder(claim(out, plan.task.recipe.name))
        stack.enter_context(signals.caught())
        stack.enter_context(folder.locked())
        if folder.is_run:  # another process came between the claim and the lock
            raise InputError(f"{folder.path} already holds a run. Choose another --out.")
        write_whole(folder.config_file, plan.config.toml())
        display.begin(plan)
        try:
            return Run(plan, engine, folder, display, signals, callback).execute(None, launched)
        except InputError:
            if not folder.metrics():
                folder.clear()  # so that the corrected command can use the same folder
            raise


def resume(
    run: str | Path,
    env: EnvSource | None,
    changes: Mapping[str, Any],
    progress: bool,
    signals: Signals,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Go on from a run's last checkpoint. A stop option among `changes` replaces all its own."""
    launched, display, folder = time.perf_counter(), Display(progress), RunFolder(run)
    _check_callback(callback)
    config = folder.config()
    unset = [*(STOPS if changes.keys() & STOPS else ()), *(["address"] * ("engine" in changes))]
    config = validate(dict(config) | dict.fromkeys(unset) | dict(changes))
    with folder.locked():
        checkpoint = folder.checkpoint(display.notice)
        with announcing(display.remark, signals):
            plan = Plan.of(config, task_of(config, env))
        task = plan.task
        checkpoint.policy.check_fits(task.recipe.name, task.observation_space, task.action_space)
        if checkpoint.policy.network != plan.rollouts.network:
            raise InputError(f"{folder.config_file} no longer describes the saved network.")
        if config.steps and checkpoint.learner.env_steps >= config.steps:
            display.remark(
                f"{folder.path} already has {checkpoint.learner.env_steps:,} steps. "
                "To train more, give a larger total with --steps."
            )
        with engines.connect(config) as engine, signals.caught():
            write_whole(folder.config_file, config.toml())
            display.begin(plan)
            return Run(plan, engine, folder, display, signals, callback).execute(
                checkpoint, launched
            )


def evaluate(
    run: str | Path,
    env: EnvSource | None,
    episodes: int,
    seed: int,
    best: bool,
    max_steps: int | None,
) -> dict[str, Any]:
    """Play a run's policy on the stock environment, with the run's wrappers."""
    asked = checked(Playing, {"episodes": episodes, "seed": seed, "max_steps": max_steps})
    config, policy = RunFolder(run).config(), saved_policy(run, best)
    task = stock_task(config, env, policy)
    return score(task, policy, asked.episodes, asked.seed, asked.max_steps)


def saved_policy(run: str | Path, best: bool) -> StoredPolicy:
    """A run's last or best policy, with a warning if the run has trained on since."""
    folder = RunFolder(run)
    policy = folder.policy(best)
    if warning := folder.unsaved():
        Display(False).notice(f"Warning: {warning} This is that checkpoint's policy.")
    return policy


def score(
    task: Task, policy: StoredPolicy, episodes: int, seed: int, max_steps: int | None = None
) -> dict[str, Any]:
    """The returns of a policy's likeliest actions."""
    with threadpool_limits(1, "blas"):
        returns = Evaluator(new_pulse(), task).play(policy, episodes, seed, max_steps)
    return {
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "min_return": min(returns),
        "max_return": max(returns),
        "episodes": len(returns),
    }


def stock_task(config: Config, env: EnvSource | None, policy: StoredPolicy) -> Task:
    """A run's task as Gymnasium steps it, for a policy of that run."""
    task = task_of(config.model_copy(update={"native": False, "engine": "embedded"}), env)
    policy.check_fits(task.recipe.name, task.observation_space, task.action_space)
    return task


def _check_callback(callback: object) -> None:
    if not (callback is None or callable(callback)):
        raise InputError(f"Bad callback {callback!r:.60}: give a function of one metrics row.")
