"""Plays a run's policy and saves the episodes as a dataset."""

import contextlib
import copy
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..actors.evaluation import step_limit
from ..actors.recipe import EnvSource
from ..policy.errors import InputError
from ..policy.policy import Policy
from ..replay import datasets
from .commands import saved_policy, stock_task
from .config import Playing, checked
from .display import Display
from .folder import RunFolder


def record(
    run: Path,
    dataset: str,
    env: EnvSource | None,
    episodes: int,
    seed: int,
    best: bool,
    sample: bool,
    max_steps: int | None,
    progress: bool,
) -> dict[str, Any]:
    """Record on the stock environment, with the run's wrappers."""
    asked = checked(Playing, {"episodes": episodes, "seed": seed, "max_steps": max_steps})
    config, stored = RunFolder(run).config(), saved_policy(run, best)
    task, policy = stock_task(config, env, stored), Policy(stored)
    if task.vector_size:
        raise InputError(f"{task.recipe.name} is a vector: to record, pass a single one as `env`.")
    rng, limit = np.random.default_rng(asked.seed), asked.max_steps or step_limit(task)
    lengths, returns = [], []

    def play(world: Any) -> Iterator[datasets.Episode]:
        for _ in Display(progress).track(range(asked.episodes), "Recording"):
            start = int(rng.integers(2**31))
            # Environments may reuse their buffers, and change an action in place.
            seen, actions = [copy.deepcopy(world.reset(seed=start)[0])], []
            rewards: list[float] = []
            terminated = truncated = False
            while not (terminated or truncated) and len(rewards) < limit:
                actions.append(policy.act(seen[-1], sample=sample, rng=rng))
                obs, reward, terminated, truncated, _ = world.step(copy.copy(actions[-1]))
                seen.append(copy.deepcopy(obs))
                rewards.append(float(np.asarray(reward).item()))
            lengths.append(len(rewards))
            returns.append(sum(rewards))
            yield datasets.Episode(start, seen, actions, rewards, bool(terminated))

    kind = "Sampled" if sample else "The likeliest"
    with threadpool_limits(1, "blas"), contextlib.closing(task.recipe.make(asked.seed)) as world:
        description = f"{kind} actions of the policy {stored.weights.sha256()}."
        path = datasets.write(dataset, world, play(world), description)
    return {
        "dataset": dataset,
        "path": path,
        "episodes": len(returns),
        "steps": sum(lengths),
        "mean_return": statistics.fmean(returns),
    }
