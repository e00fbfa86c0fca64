"""The bare rate: how fast one core steps the environment alone, under a policy's actions."""

import contextlib
import sys
import time
from typing import Any

import gymnasium
import numpy as np

from ...actors.collector import Collector
from ...actors.playing.episodes import play
from ...actors.playing.series import Series
from ...actors.playing.transcript import Transcript
from ...actors.spec import RolloutSpec
from ...core.codec import encode
from ...core.files import restoring_cwd
from ...core.processes.heartbeat import STOP, new_heartbeat
from ...kernels.global_generators import seeded
from ...kernels.threads import one_blas_thread
from ...policy.stored import StoredPolicies, StoredPolicy
from ...policy.weights import Weights
from ...replay.trajectory import Episode
from ...trainer.diagnostics.machine import cores
from ...trainer.planning.plan import Plan
from ...trainer.progress.milestones import evenly_in_steps
from ...trainer.storage.folder import RunFolder
from ..analysis.results import Figures

_BARE_SECONDS = 3.0

_COMPILING_SECONDS = 30  # for which a translation is awaited


def against_bare_rate(plan: Plan, folder: RunFolder, figures: Figures) -> Figures:
    """The bare rate under a finished run's policies, and the run's speeds as shares of it."""
    checkpoint = folder.checkpoint()
    kept = checkpoint.counters.progress.milestones
    versions = evenly_in_steps(kept) if kept else [checkpoint.policy.weights]
    versions = list(map(plan.narrowing(), versions))
    bare = bare_rate(plan.rollouts, versions, plan.config.seed, _BARE_SECONDS)
    limit = bare * min(plan.schedule.actors, cores())
    trained, collected = figures["steps_per_second"], figures["collected_per_second"]
    return {
        "bare_per_second": bare,
        "trained_share_of_bare": trained and trained / limit,
        "collected_share_of_bare": collected and collected / limit,
    }


def bare_rate(spec: RolloutSpec, versions: list[Weights], seed: int, seconds: float) -> float:
    """Steps per second, over equal numbers of steps under each of a run's `versions`.

    The actions matter: a lander that hovers costs less to simulate than one that crashes.
    """
    measure = _single_cost if spec.task.is_separate and not spec.task.translation else _batch_cost
    with one_blas_thread(), restoring_cwd(), seeded(np.random.SeedSequence(seed)):
        costs = [measure(spec, weights, seed, seconds / len(versions)) for weights in versions]
    return len(costs) / sum(costs)


def _batch_cost(spec: RolloutSpec, weights: Weights, seed: int, seconds: float) -> float:
    """The seconds of one step of a vector, a game or a compiled environment, in an actor."""
    collector = Collector(new_heartbeat(), spec, np.random.SeedSequence(seed))
    waited = time.perf_counter() + _COMPILING_SECONDS
    while spec.task.translation and time.perf_counter() < waited:
        collected = collector.collect(encode(weights))
        if not collected or collected.is_translated or collected.notices:
            break
    spent, steps, deadline = 0.0, 0, time.perf_counter() + seconds
    while not steps or time.perf_counter() < deadline:
        collected = collector.collect(encode(weights))
        assert collected is not None
        spent, steps = spent + collected.environment_seconds, steps + collected.steps
    collector.close()
    return spent / steps


def _single_cost(spec: RolloutSpec, weights: Weights, seed: int, seconds: float) -> float:
    """The seconds of one step: record the policy's episodes, then time only their replay."""
    episodes = list[Episode]()
    task = spec.task.wrapped(Transcript, episodes)
    own = StoredPolicy.of(task.spaces, spec.policies[0].network, weights.policies[0])
    policy, heartbeat = StoredPolicies((own,)), new_heartbeat()
    deadline = time.perf_counter() + seconds

    def stop_in_time(reward: Any) -> Any:
        heartbeat[STOP] = time.perf_counter() > deadline
        return reward

    task = task.wrapped(gymnasium.wrappers.TransformReward, stop_in_time)
    series = Series(episodes=sys.maxsize, seed=seed, sample=True, reseed=False)
    list(play(task, policy, series, heartbeat=heartbeat))
    with contextlib.closing(spec.task.factory.make(seed)) as env:
        env.reset(seed=episodes[0].seed)
        start = time.perf_counter()
        for episode in episodes:
            for action in episode.actions:
                env.step(action)
            if episode is not episodes[-1]:
                env.reset()
        return (time.perf_counter() - start) / sum(len(episode.actions) for episode in episodes)
