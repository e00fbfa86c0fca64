"""Tasks with a known best policy, for mixed.py. Both sides import this."""

import math
import runpy
import sys
import types
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import spaces


def leaves(space):
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    parts = space.values() if isinstance(space, spaces.Dict) else space
    return [leaf for part in parts for leaf in leaves(part)]


class Buying(gymnasium.Env):
    """Which of three suppliers, and how much. What is not sold that day is lost."""

    observation_space = spaces.Box(np.float32([0.5] * 3 + [20]), np.float32([1.5] * 3 + [80]))
    action_space = spaces.Dict(amount=spaces.Box(0, 100, (1,)), supplier=spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(), {}

    def step(self, action):
        amount, self.day = float(action["amount"][0]), self.day + 1
        profit = 2 * min(amount, self.obs[3]) - self.obs[action["supplier"]] * amount
        return self.observe(), float(profit), False, self.day == 30, {}

    def observe(self):
        space = self.observation_space
        self.obs = np.float32(self.np_random.uniform(space.low, space.high))
        return self.obs

    def best(self, obs):
        return {"amount": obs[3:], "supplier": obs[:3].argmin()}


class Docking(gymnasium.Env):
    """Move or dock, and which way. Each step costs, and docking pays only near the origin."""

    observation_space = spaces.Box(-2, 2, (2,))
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return np.float32(self.place), {}

    def step(self, action):
        docks, way = action
        docked, self.steps = docks and abs(self.place).max() < 0.2, self.steps + 1
        self.place = self.place if docks else np.clip(self.place + 0.2 * way, -2, 2)
        return np.float32(self.place), docked - 0.05, bool(docked), self.steps == 40, {}

    def best(self, obs):
        return int(abs(self.place).max() < 0.2), np.clip(-5 * obs, -1, 1)


def repeat_after_me(folder):
    """RLlib's NestedSpaceRepeatAfterMeEnv, from its file alone: importing RLlib takes seconds."""
    helper = {"ray.rllib.utils.spaces.space_utils": types.SimpleNamespace(flatten_space=leaves)}
    import tree  # noqa: F401  (or it would be unloaded with the helper)

    with mock.patch.dict(sys.modules, helper):
        file = Path(folder, "rllib/examples/envs/classes/nested_space_repeat_after_me_env.py")
        base = runpy.run_path(str(file))["NestedSpaceRepeatAfterMeEnv"]

    class Repeating(base):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                self.observation_space.seed(seed)
            return super().reset()

        def best(self, obs):
            return obs

    return Repeating()


class Pointing(gymnasium.Env):
    """The picture has a red and a green square. The vector says whose quarter to name."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (40, 40, 3), np.uint8), wish=spaces.Box(0, 100, (3,))
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        camera, wish = rng.integers(60, size=(40, 40, 3), dtype=np.uint8), rng.uniform(0, 100, 3)
        quarters = rng.permutation(4)[:2]
        for colour, quarter in enumerate(quarters):
            top, left = 20 * np.array(divmod(quarter, 2)) + rng.integers(12, size=2)
            camera[top : top + 8, left : left + 8, colour] = 255
        wish[0] = rng.choice([30, 70]) + rng.normal(0, 3)
        self.wanted = quarters[int(wish[0] > 50)]
        self.obs = {"camera": camera, "wish": np.float32(wish)}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.wanted), True, False, {}

    def best(self, obs):
        return self.wanted


def make(name, ray):
    return repeat_after_me(ray) if name == "RepeatAfterMe" else globals()[name]()


def score(env, act, episodes=200):
    """The mean return, on the same episodes for every policy."""
    rewards = []
    for episode in range(episodes):
        obs, ends = env.reset(seed=10_000 + episode)[0], []
        while not any(ends):
            obs, reward, *ends, _ = env.step(act(obs))
            rewards.append(reward)
    return math.fsum(rewards) / episodes
