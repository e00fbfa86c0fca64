"""Plays a run's policy and saves the episodes as a dataset."""

import contextlib
import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..actors.envs.factory import EnvSource
from ..actors.episodes import Outcome, Transcript, play
from ..core.errors import InputError
from ..replay import datasets
from ..replay.trajectory import Episode
from .config.options import Playing
from .display import Display
from .evaluation import saved_policy, stock_task
from .storage.folder import RunFolder


def record(
    run: Path, dataset: str, env: EnvSource | None, asked: Playing, progress: bool
) -> dict[str, Any]:
    """Record on the stock environment, with the run's wrappers."""
    config, stored = RunFolder(run).config(), saved_policy(run, asked.best)
    task = stock_task(config, env, stored)
    if task.vector_size:
        raise InputError(f"{task.factory.name} is a vector: to record, pass a single one as `env`.")
    rng, transcript = np.random.default_rng(asked.seed), list[Episode]()
    seeds = (int(rng.integers(2**31)) for _ in itertools.count())
    sampler, outcomes = rng if asked.sample else None, list[Outcome]()
    recorded = task.wrapped(Transcript, transcript, seeds)
    played = play(recorded, stored, asked.episodes, asked.seed, asked.max_steps, sampler, copies=1)

    def finished() -> Iterator[Episode]:
        for outcome in played:
            advance()
            outcomes.append(outcome)
            yield transcript.pop()

    # Minari reads only its spec and its spaces.
    (example := task.factory.make(asked.seed)).close()
    kind = "Sampled" if asked.sample else "The likeliest"
    bar = Display(progress).bar("Recording", asked.episodes)
    with threadpool_limits(1, "blas"), contextlib.closing(played), bar as advance:
        description = f"{kind} actions of the policy {stored.weights.sha256()}."
        path = datasets.write(dataset, example, finished(), description)
    return {
        "dataset": dataset,
        "path": path,
        "episodes": len(outcomes),
        "steps": sum(outcome.length for outcome in outcomes),
        "mean_return": statistics.fmean(outcome.total for outcome in outcomes),
    }
