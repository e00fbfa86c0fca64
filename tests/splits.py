"""Environments and rules with known answers, for baselines and held-out data."""

import os
import random
import signal

import gymnasium
import numpy as np
from gymnasium import spaces


class Split(gymnasium.Env):
    """One step, which pays 1 for the action `wanted`."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, wanted=1, size=1):
        self.wanted, self.observation_space = wanted, spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action == self.wanted), True, False, {}


class Indexed(Split):
    def __init__(self, env_index):
        super().__init__()


class KillsItsScorer(Split):
    """Those with `wanted` 0 end the process that scores them."""

    def step(self, action):
        if not self.wanted and "YIMPALA_JOBS" in os.environ and _is_scoring():
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


def _is_scoring():
    import inspect

    return any(frame.function == "final_score" for frame in inspect.stack(0))


class Luck(gymnasium.Env):
    """Pays the luck of its start, and 1 more for the action 1, which also draws more numbers."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float64), spaces.Discrete(2)

    def __init__(self, source="np_random"):
        self.source = source

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.part = type("Part", (), {})()
            self.part.rng, self.legacy = random.Random(seed), np.random.RandomState(seed)
        self.luck = self.draw()
        return np.array([self.luck]), {}

    def draw(self):
        sources = {"np_random": self.np_random, "part": self.part.rng, "legacy": self.legacy}
        return (sources | {"numpy": np.random, "random": random})[self.source].random()

    def step(self, action):
        for _ in range(action):
            self.draw()
        return np.zeros(1), 100 * self.luck + action, True, False, {}


def one(obs):
    return 1
