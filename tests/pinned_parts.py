"""Environments that the runs in releases/0.3.0 name. This file is in their fingerprint."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Mixed(gymnasium.Env):
    """A picture beside a number, and a choice beside an amount, for eight steps."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (7, 7, 1), np.uint8), speed=spaces.Box(0, 50, (1,))
    )
    action_space = spaces.Dict(amount=spaces.Box(0, 100, (1,)), supplier=spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 8
        return self.observe(), {}

    def step(self, action):
        self.left -= 1
        return self.observe(), self.pay(action), not self.left, False, {}

    def pay(self, action):
        return float(action["supplier"] + action["amount"][0] / 100)

    def observe(self):
        camera = self.np_random.integers(256, size=(7, 7, 1), dtype=np.uint8)
        return {"camera": camera, "speed": self.np_random.uniform(0, 50, 1).astype(np.float32)}


class Goal(gymnasium.Env):
    """Three bits to set as wanted, in eight steps."""

    observation_space = spaces.Dict(
        achieved_goal=spaces.MultiBinary(3), desired_goal=spaces.MultiBinary(3)
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.left = self.np_random.integers(2, size=(2, 3), dtype=np.int8), 8
        return self.observe(), {}

    def step(self, action):
        self.bits[0, action] ^= 1
        self.left -= 1
        return self.observe(), self.compute_reward(*self.bits, {}), False, not self.left, {}

    def compute_reward(self, achieved, desired, info):
        return -float((achieved != desired).any())

    def observe(self):
        return dict(zip(self.observation_space, self.bits.copy(), strict=True))
