"""Plays whole episodes of the stock environment with a frozen policy."""

import contextlib

import numpy as np

from ..policy.network import TILE
from ..policy.policy import Inference, StoredPolicy
from ..policy.spaces import action_layout
from ..replay.trajectory import GOES_ON
from .gym_envs import gym_envs
from .pulse import STOP, Pulse
from .tape import Lanes
from .task import Task

# An environment may never end an episode.
DEFAULT_MAX_STEPS = 10_000
_LANES = 16


def step_limit(task: Task) -> int:
    """Where an episode is cut, unless the user says otherwise."""
    return max(task.time_limit or 0, DEFAULT_MAX_STEPS)


class Evaluator:
    """Scores policies on one task."""

    def __init__(self, pulse: Pulse, task: Task) -> None:
        self._pulse, self._task = pulse, task

    def play(
        self,
        policy: StoredPolicy,
        episodes: int,
        seed: int,
        max_steps: int | None = None,
        sample: bool = False,
    ) -> list[float]:
        """The raw returns of `episodes` episodes under the likeliest actions, or sampled ones.

        Episodes are played in rounds, each to its end: taking the first ones to finish would
        favour the short.
        """
        task, inference = self._task, Inference(policy)
        count = task.vector_size or min(episodes, _LANES)
        parts = len(action_layout(task.action_space).centre)
        lanes = Lanes.empty(count, policy.network.inputs, parts, policy.network.dtype)
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
        max_steps = max_steps or step_limit(task)
        returns: list[float] = []
        with contextlib.closing(gym_envs(task, lanes, rng, self._pulse)) as envs:
            while len(returns) < episodes and not self._pulse[STOP]:
                if returns:
                    envs.restart()
                live = np.arange(min(episodes - len(returns), count, TILE))
                totals = np.zeros(len(live))
                for _ in range(max_steps):
                    lanes.live[: len(live)] = live
                    lanes.commands[: len(live)] = inference.commands(
                        lanes.obs[live], rng if sample else None
                    )
                    envs.step(len(live))
                    totals[live] += lanes.rewards[live]
                    live = live[lanes.ends[live] == GOES_ON]
                    if not len(live) or self._pulse[STOP]:
                        break
                returns += totals.tolist()
        return returns

    def close(self) -> None:
        """Nothing stays open between calls."""
