"""A task small enough for value iteration, and tasks with goals."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Table(gymnasium.Env):
    """Random moves and rewards. The illegal actions would pay most, and state 0 may terminate."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(3)
    moves = np.array([[1, 2, 3], [4, 0, 2], [5, 5, 1], [0, 4, 4], [3, 1, 5], [2, 0, 3]])
    legal = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 1, 0], [1, 1, 1], [0, 1, 1]], bool)
    rewards = np.where(legal, np.random.default_rng(3).uniform(-1, 1, (6, 3)), 50)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = int(self.np_random.integers(6)), 0
        return self.state, {"action_mask": self.legal[self.state]}

    def step(self, action):
        assert self.legal[self.state, action]
        reward, ends = self.rewards[self.state, action], (self.state, action) == (0, 2)
        self.state, self.steps = int(self.moves[self.state, action]), self.steps + 1
        return self.state, reward, ends, self.steps == 4, {"action_mask": self.legal[self.state]}


class Line(gymnasium.Env):
    """Walk to a goal. Each step also costs what only its `info` says, and a wall ends it."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-9, 9, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(2)

    def __init__(self, env_index=0):
        self.obs, self.info = {key: np.zeros(1, "f") for key in self.observation_space}, {}
        self.episode = 100 * env_index

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps = self.episode + 1, 0
        self.obs["achieved_goal"][0], self.obs["desired_goal"][0] = 0, 50
        self.obs["observation"][0] = self.episode
        return self.obs, {}

    def step(self, action):
        self.steps += 1
        self.obs["achieved_goal"] += 1 + action
        self.info["cost"] = self.obs["achieved_goal"][0] / 100
        goals = self.obs["achieved_goal"], self.obs["desired_goal"], self.info
        wall = self.obs["achieved_goal"][0] > 9
        return self.obs, self.compute_reward(*goals) + 7, wall, self.steps == 7, self.info

    def compute_reward(self, achieved, desired, info):
        return float(achieved[0] == desired[0]) - info["cost"]

    def compute_terminated(self, achieved, desired, info):
        return achieved[0] == desired[0]


class BatchesOnly(Line):
    def compute_reward(self, achieved, desired, info):
        return (achieved[:, 0] == desired[:, 0]) - np.array([each["cost"] for each in info])

    def step(self, action):
        self.compute_reward = lambda *goals: Line.compute_reward(self, *goals)
        result = super().step(action)
        del self.compute_reward
        return result


class Scaling(Line):
    action_space = spaces.Box(0, 4, (1,))

    def step(self, action):
        action *= 0.05
        return super().step(action[0])


class Bits(gymnasium.Env):
    def __init__(self, bits=10):
        keys, self.bits = ("achieved_goal", "desired_goal"), bits
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {
            key: self.np_random.integers(2, size=self.bits) for key in self.observation_space
        }
        self.steps = 0
        return self.obs, {}

    def step(self, action):
        self.obs["achieved_goal"][action] ^= 1
        self.steps, reward = self.steps + 1, self.compute_reward(*self.obs.values(), {})
        return self.obs, reward, reward == 0, self.steps == 10, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -float((achieved != desired).any())
