"""Plays a run's policy and saves the episodes as a dataset."""

import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...actors.envs.factory import EnvSource
from ...actors.envs.faults import close_all
from ...actors.episodes import Outcome, Transcript
from ...core.errors import InputError
from ...kernels.global_generators import seeded
from ...replay import datasets
from ...replay.trajectory import Episode
from ..config.options import Playing
from ..display import Display
from ..storage.folder import RunFolder
from .evaluation import playing, playing_config, saved_policy, stock_task


def record(
    run: Path, dataset: str, env: EnvSource | None, asked: Playing, progress: bool
) -> dict[str, Any]:
    """Record on the stock environment, with the run's wrappers."""
    config = playing_config(RunFolder(run).config(), env, asked)
    stored = saved_policy(run, asked.best)
    task = stock_task(config, env, stored)
    if task.vector_size:
        raise InputError(f"{task.factory.name} is a vector: to record, pass a single one as `env`.")
    rng, transcript = np.random.default_rng(asked.seed), list[Episode]()
    seeds = (int(rng.integers(2**31)) for _ in itertools.count())
    recorded, outcomes = task.wrapped(Transcript, transcript, seeds), list[Outcome]()

    def finished() -> Iterator[Episode]:
        for outcome in played:
            advance()
            outcomes.append(outcome)
            yield transcript.pop()

    # Minari reads only its spec and its spaces.
    with seeded(np.random.SeedSequence(asked.seed)):
        close_all([example := task.factory.make(asked.seed)])
    kind = "Sampled" if asked.sample else "The likeliest"
    bar = Display(progress).bar("Recording", asked.episodes)
    with playing(recorded, stored, asked, rng, config.hang_seconds) as played, bar as advance:
        description = f"{kind} actions of the policy {stored.weights.sha256()}."
        path = datasets.write(dataset, example, finished(), description)
    return {
        "dataset": dataset,
        "path": path,
        "episodes": len(outcomes),
        "steps": sum(outcome.length for outcome in outcomes),
        "mean_return": statistics.fmean(outcome.total for outcome in outcomes),
        "reward_wrappers": list(task.reward_wrappers),
    }
