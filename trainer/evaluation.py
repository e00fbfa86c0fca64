"""Scores a saved policy."""

import statistics
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from ..actors.envs.factory import EnvSource
from ..actors.envs.task import Task
from ..actors.episodes import play
from ..policy.policy import StoredPolicy
from .config.options import Config, Playing
from .config.plan import task_of
from .display import Display
from .storage.folder import RunFolder


def evaluate(run: Path, env: EnvSource | None, asked: Playing) -> dict[str, Any]:
    """Play a run's policy on the stock environment, with the run's wrappers."""
    config, policy = RunFolder(run).config(), saved_policy(run, asked.best)
    return score(stock_task(config, env, policy), policy, asked)


def saved_policy(run: str | Path, best: bool) -> StoredPolicy:
    """A run's last or best policy, with a warning if the run has trained on since."""
    folder = RunFolder(run)
    policy = folder.policy(best)
    if warning := folder.unsaved():
        Display(False).notice(f"Warning: {warning} This is that checkpoint's policy.")
    return policy


def score(task: Task, policy: StoredPolicy, asked: Playing) -> dict[str, Any]:
    """The returns of a policy's likeliest actions."""
    with threadpool_limits(1, "blas"):
        outcomes = play(task, policy, asked.episodes, asked.seed, asked.max_steps)
        returns = [outcome.total for outcome in outcomes]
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
    policy.check_fits(task.factory.name, task.spaces)
    return task
