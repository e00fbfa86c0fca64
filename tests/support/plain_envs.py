"""Environments in plain Python, and the traps that a translation could fall into."""

import math
import random
import types
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Drift(gymnasium.Env):
    """A point that drifts, and is pushed left or right."""

    observation_space, action_space, length = Box(-np.inf, np.inf, (2,)), Discrete(3), 12

    def __init__(self, env_index=0, verbose=False):
        self.push, self.verbose, self.steps = 0.1 + env_index / 100, verbose, 0

    def set_push(self, push):
        self.push = push

    def noise(self):
        return self.np_random.normal()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, self.noise()
        return self.observe(), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        self.place += 0.1 * self.noise() + (action - 1) * self.push
        if self.verbose:
            print(self.place)
        info = {"far": abs(self.place), "is_success": abs(self.place) < 0.5}
        return self.observe(), self.reward(), self.place > 2, self.time >= self.length, info

    def reward(self):
        return -abs(self.place)

    def observe(self):
        return np.float32([self.place, self.time])


class Mixed(Drift):
    """Every kind of space, and a mask that mirrors the actions."""

    observation_space = Dict(
        place=Drift.observation_space,
        time=Discrete(13),
        pair=Tuple([MultiDiscrete([2, 4]), MultiBinary(2)]),
        many=Discrete(5000),
    )
    action_space = Dict(way=Discrete(3, start=-1), more=Tuple([Box(-1, 1, ()), MultiBinary(2)]))

    def action_masks(self):
        return {"way": [True, self.time % 2 == 0, self.place < 0]}

    def step(self, action):
        self.place += float(action["more"][0]) * action["more"][1].sum() / 10
        return super().step(action["way"] + 1)

    def observe(self):
        pair = [1, self.time % 4], np.int8([self.place > 0, 1])
        return {"place": super().observe(), "time": self.time, "pair": pair, "many": 99 * self.time}


class Pictured(Drift):
    """An image beside numbers, which are packed into bytes."""

    observation_space = Dict(
        image=Box(0, 255, (12, 12, 1), np.uint8), place=Drift.observation_space
    )

    def observe(self):
        image = np.zeros((12, 12, 1), np.uint8)
        image[self.time % 12] = 200
        return {"image": image, "place": super().observe()}


class Reseeding(Drift):
    """Makes and seeds generators at each reset, and draws from the global ones."""

    def reset(self, *, seed=None, options=None):
        self.own = np.random.default_rng(self.steps)
        random.seed(self.steps)
        return super().reset(seed=seed)

    def noise(self):
        return self.own.normal() + random.gauss(0, 1) + np.random.randn()  # noqa: NPY002


class Unseeded(Drift):
    """Takes new entropy at each reset."""

    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng(seed)
        return super().reset()


class Overflowing(Drift):
    """Its count passes 64 bits after 60 episodes."""

    count = 7

    def reset(self, *, seed=None, options=None):
        self.count *= 2
        return super().reset(seed=seed)

    def reward(self):
        return self.count % 1009


class Aliased(Drift):
    """Keeps one array under three names, one of them a view, and returns that array."""

    def __init__(self):
        super().__init__()
        self.shown = self.again = np.zeros(2, np.float32)
        self.views = [self.shown[1:]]

    def observe(self):
        self.again[0] = self.place
        self.views[0] += 1
        return self.shown


class Replaced(Drift):
    """Each copy but the first has a method of its own, and all change it during the run."""

    def __init__(self, env_index=0):
        super().__init__()
        if env_index:
            self.reward = lambda: env_index * self.place

    def later(self):
        return 100 + self.time

    def observe(self):
        if self.steps == 150:
            self.reward = self.later
        return super().observe()


class Writing(Drift):
    def reward(self):
        if self.steps == 10**9:
            Path("rare.txt").write_text("It has happened.")
        return 0.0


class Raising(Drift):
    def reward(self):
        return [0.0][self.steps // 200]


class Late(Drift):
    """Takes a cube root, though only after its first 100 steps."""

    def reward(self):
        return math.cbrt(self.place) if self.steps > 100 else 0.0


class Logging(Drift):
    """Keeps a history that nothing clears."""

    def __init__(self):
        super().__init__()
        self.history = []

    def reward(self):
        self.history.append(np.full(1000, self.place))
        return 0.0


class Dropping(Drift):
    """Changes jobs and drops them from its queue, while a list that no step reads has them all."""

    def __init__(self):
        super().__init__()
        self.jobs = [types.SimpleNamespace(done_at=0) for _ in range(40)]
        self.queue, self.bonus = list(self.jobs), 0

    def add_up(self, factor):
        self.bonus = factor * sum(job.done_at for job in self.jobs)

    def reward(self):
        if self.queue and self.steps % 3 == 0:
            self.queue.pop().done_at = self.steps
        return self.bonus


class Closing(Drift):
    """Tells at its end how many steps it has made."""

    closed_after = []  # noqa: RUF012

    def close(self):
        self.closed_after.append(self.steps)
