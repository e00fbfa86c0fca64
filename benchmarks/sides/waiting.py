"""Tasks whose steps really wait, for slow_simulators.py and its peers."""

import random
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Heater(gymnasium.Env):
    """Keep a room at a wanted temperature for 60 steps, with a radiator that is slow to respond."""

    observation_space = spaces.Box(-50, 100, (4,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.wanted, self.outside = self.np_random.uniform([14, 19, 0], [24, 23, 10])
        self.heat, self.steps = 0.0, 0
        return self.observe(), {}

    def step(self, action):
        self.heat += 0.5 * (action - self.heat)
        self.room += 0.7 * self.heat + 0.04 * (self.outside - self.room)
        self.room += self.np_random.normal(0, 0.05)
        self.steps += 1
        return self.observe(), -abs(self.room - self.wanted), False, self.steps == 60, {}

    def observe(self):
        return np.float32([self.room, self.wanted, self.outside, self.heat])


class Waiting(gymnasium.Env):
    """Another task behind a wait, or behind seconds of `work`. Its own id has no preset."""

    def __init__(self, task="CartPole-v1", step=0.01, reset=0.0, uneven=False, work=0.0):
        self.env = Heater() if task == "Heater" else gymnasium.make(task)
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space
        self.waits, self.uneven, self.random = (step, reset), uneven, random.Random()
        self.work = work

    def reset(self, *, seed=None, options=None):
        if self.waits[1]:
            time.sleep(self.waits[1])
        return self.env.reset(seed=seed)

    def step(self, action):
        if wait := self.waits[0]:
            time.sleep(self.random.expovariate(1 / wait) if self.uneven else wait)
        until = self.work and time.process_time() + self.work
        while until and time.process_time() < until:
            pass
        return self.env.step(action)


gymnasium.register("Waiting-v0", Waiting)
