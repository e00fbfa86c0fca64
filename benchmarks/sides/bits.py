"""Bit flipping (Andrychowicz et al. 2017, section 3.1), as a goal task."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Bits(gymnasium.Env):
    """Flip one bit at a time until all match a random goal, in as many steps as there are bits."""

    def __init__(self, bits=20):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.state, self.goal, {})
        ends = reward == 0, self.steps == self.bits
        return self.observe(), reward, *ends, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float((achieved_goal != desired_goal).any())

    def observe(self):
        state = self.state.copy()
        return {"observation": state, "achieved_goal": state, "desired_goal": self.goal.copy()}
