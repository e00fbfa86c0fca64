"""The bare rate: how fast one core steps the environment alone, under a policy's actions."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from ...actors.collector import Collector
from ...actors.pulse import new_pulse
from ...policy.codec import encode
from ...policy.policy import Policy
from ...policy.weights import Weights
from ..plan import Plan


def bare_rate(plan: Plan, versions: list[Weights], seconds: float) -> float:
    """Steps per second, over equal numbers of steps under each of a run's `versions`.

    The actions matter: a lander that hovers costs less to simulate than one that crashes.
    """
    measure = _batch_cost if plan.task.compiled or plan.task.vector_size else _single_cost
    with threadpool_limits(1, "blas"):
        costs = [measure(plan, weights, seconds / len(versions)) for weights in versions]
    return len(costs) / sum(costs)


def _batch_cost(plan: Plan, weights: Weights, seconds: float) -> float:
    collector = Collector(new_pulse(), plan.rollouts, np.random.SeedSequence(plan.config.seed))
    spent, steps, deadline = 0.0, 0, time.perf_counter() + seconds
    while not steps or time.perf_counter() < deadline:
        collected = collector.collect(encode(weights))
        assert collected is not None
        spent, steps = spent + collected.environment_seconds, steps + collected.steps
    collector.close()
    return spent / steps


def _single_cost(plan: Plan, weights: Weights, seconds: float) -> float:
    """Record the policy's actions, then time nothing but a replay of them from the same seed."""
    env, policy = plan.task.recipe.make(), Policy(plan.policy(weights))
    rng, seed = np.random.default_rng(plan.config.seed), plan.config.seed
    obs, _ = env.reset(seed=seed)
    actions: list[object] = []
    deadline = time.perf_counter() + seconds
    while not actions or time.perf_counter() < deadline:
        actions.append(policy.act(obs, sample=True, rng=rng))
        obs, _, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            obs, _ = env.reset()

    env.reset(seed=seed)
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    spent = time.perf_counter() - start
    env.close()
    return spent / len(actions)
