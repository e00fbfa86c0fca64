"""Plays whole episodes of the stock environment with a frozen policy."""

import numpy as np

from ..policy.network import TILE
from ..policy.policy import Inference, StoredPolicy
from ..policy.spaces import action_layout
from ..replay.trajectory import GOES_ON
from .gym_envs import gym_envs
from .pulse import STOP, Pulse
from .tape import Lanes
from .task import Task

# An environment with no time limit may never end an episode.
DEFAULT_MAX_STEPS = 10_000
_LANES = 16


class Evaluator:
    """Scores policies on one task."""

    def __init__(self, pulse: Pulse, task: Task) -> None:
        self._pulse, self._task = pulse, task

    def play(
        self, policy: StoredPolicy, episodes: int, seed: int, max_steps: int | None = None
    ) -> list[float]:
        """The raw returns of `episodes` episodes under the likeliest actions.

        Episodes are played in rounds, each to its end: taking the first ones to finish would
        favour the short.
        """
        task, inference = self._task, Inference(policy)
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
        parts = len(action_layout(task.action_space).centre)
        returns: list[float] = []
        while len(returns) < episodes and not self._pulse[STOP]:
            wanted = min(episodes - len(returns), task.vector_size or _LANES, TILE)
            lanes = Lanes.empty(task.vector_size or wanted, policy.network.inputs, parts)
            totals, live = np.zeros(wanted), np.arange(wanted)
            envs = gym_envs(task, lanes, rng, self._pulse)
            try:
                for _ in range(max_steps or task.time_limit or DEFAULT_MAX_STEPS):
                    lanes.live[: len(live)] = live
                    lanes.commands[: len(live)] = inference.commands(lanes.obs[live])
                    envs.step(len(live))
                    totals[live] += lanes.rewards[live]
                    live = live[lanes.ends[live] == GOES_ON]
                    if not len(live) or self._pulse[STOP]:
                        break
            finally:
                envs.close()
            returns += totals.tolist()
        return returns

    def close(self) -> None:
        """Nothing stays open between calls."""
