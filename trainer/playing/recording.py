"""Plays a run's policy and saves the episodes as a dataset."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...actors.envs.factory import EnvSource
from ...actors.envs.faults import close_all
from ...actors.envs.task import Task
from ...actors.episodes import Outcome, Transcript
from ...core.child import in_main_thread
from ...core.errors import InputError
from ...core.files import staying
from ...kernels.global_generators import seeded
from ...policy.stored import StoredPolicy
from ...replay import datasets
from ...replay.trajectory import Episode
from ..display import Display
from ..storage.folder import RunFolder
from .evaluation import (
    free_index,
    playing,
    playing_config,
    saved_policy,
    stock_task,
    warn_if_endless,
)
from .request import Playing
from .scores import figures_of


def record(
    run: Path, dataset: str, env: EnvSource | None, asked: Playing, progress: bool
) -> dict[str, Any]:
    """Record on the stock environment, with the run's wrappers."""
    config = playing_config(RunFolder(run), env, asked)
    stored = saved_policy(run, asked.best, asked.trust)
    task = stock_task(config, env, stored, free_index(RunFolder(run)))
    if task.game:
        raise InputError("record does not work with several agents: a Minari dataset has one.")
    if task.vector_size:
        raise InputError(f"{task.factory.name} is a vector: to record, pass a single one as `env`.")
    hang_seconds = config.hang_seconds
    return in_main_thread(lambda: _record(task, stored, dataset, asked, hang_seconds, progress))


def _record(
    task: Task,
    stored: StoredPolicy,
    dataset: str,
    asked: Playing,
    hang_seconds: float,
    progress: bool,
) -> dict[str, Any]:
    rng, transcript = np.random.default_rng(asked.seed), list[Episode]()
    seeds = (int(rng.integers(2**31)) for _ in itertools.count())
    recorded, outcomes = task.wrapped(Transcript, transcript, seeds, task.masked), list[Outcome]()

    def finished() -> Iterator[Episode]:
        for outcome in played:
            advance()
            outcomes.append(outcome)
            yield transcript.pop()

    # Minari reads only its spec and its spaces.
    with seeded(np.random.SeedSequence(asked.seed)), staying():
        close_all([example := task.factory.make(asked.seed, task.first_index)])
    kind = "Sampled" if asked.sample else "The likeliest"
    bar = Display(progress).bar("Recording", asked.episodes)
    with playing(recorded, stored, asked, rng, hang_seconds) as played, bar as advance:
        description = f"{kind} actions of the policy {stored.weights.sha256()}."
        path = datasets.write(dataset, example, finished(), description)
    figures = figures_of(outcomes)
    warn_if_endless(figures, asked)
    return {
        "dataset": dataset,
        "path": path,
        "steps": sum(outcome.length for outcome in outcomes),
        **{key: figures[key] for key in ("episodes", "cut_episodes", "mean_return", "task_return")},
        "reward_wrappers": list(task.reward_wrappers),
    }
