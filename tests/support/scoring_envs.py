"""Environments and rules with known answers, for baselines, held-out data and arguments."""

import math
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


class Goal(Split):
    """Pays the length of its `goal`, if that is a tuple."""

    def __init__(self, goal=()):
        super().__init__()
        self.pay = len(goal) * isinstance(goal, tuple)

    def step(self, action):
        return self.reset()[0], float(self.pay), True, False, {}


gymnasium.register("Target-v0", "scoring_envs:Goal", kwargs={"goal": (2, 2)})


class Word(gymnasium.Env):
    """Shows a letter, and pays for its place in an alphabet that is not sorted."""

    observation_space, action_space = spaces.Text(1, charset="UDLR"), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.letter = "UDLR"[self.np_random.integers(4)]
        return self.letter, {}

    def step(self, action):
        return self.letter, float(action == spell(self.letter)), True, False, {}


def spell(letter):
    return "UDLR".index(letter)


class Priced(Split):
    """Pays a split's price, some luck, and 1 for the action 1. It takes a file and a token."""

    def __init__(self, split="train", data=None, token=None):
        super().__init__()
        self.price = {"train": 0, "valid": 100, "test": 200}[split]

    def step(self, action):
        return self.reset()[0], self.price + self.np_random.normal() + action, True, False, {}


class Lever(gymnasium.Env):
    """One step, which pays 1 and some luck for the action `wanted`. Training can be misled."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def __init__(self, wanted=1, seeded=True):
        self.wanted, self.seeded, self.pay, self.resets = wanted, seeded, 1.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.luck = self.np_random.normal() if self.seeded else math.sin(self.resets)
        return np.float32([self.luck / 100]), {}

    def step(self, action):
        reward = self.pay * (action == self.wanted) + self.luck / 10
        return np.zeros(1, np.float32), reward, True, False, {}

    def change(self, wanted, pay):
        self.wanted, self.pay = wanted, pay
