"""Easy tasks whose numbers have awkward units, offsets, ranges or odds."""

import gymnasium
import numpy as np
from gymnasium import spaces

LENGTH = 10


class Bandit(gymnasium.Env):
    """Ten rounds. Each shows a cue from -1 to 1, and `skill` says how well an action fits it."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, obs_scale=1.0, obs_shift=0.0, scale=1.0, shift=0.0):
        self.obs_scale, self.obs_shift, self.scale, self.shift = obs_scale, obs_shift, scale, shift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.show(), {}

    def step(self, action):
        skill, self.round = float(self.skill(action)), self.round + 1
        reward = self.scale * (skill + self.shift)
        return self.show(), reward, self.round == LENGTH, False, {"skill": skill}

    def show(self):
        self.cue = self.np_random.uniform(-1, 1)
        return np.array([self.obs_scale * (self.cue + self.obs_shift)])

    def skill(self, action):
        return action == int(1.5 * (self.cue + 1))


class Dose(Bandit):
    """The right quantity is `middle`, give or take `reach`."""

    def __init__(self, low, high, middle, reach):
        super().__init__()
        self.action_space, self.middle, self.reach = spaces.Box(low, high, (1,)), middle, reach

    def skill(self, action):
        return 1 - abs((action[0] - self.middle) / self.reach - self.cue) / 2


class Throttle(Bandit):
    """The upper bound is best, except under the highest cues."""

    action_space = spaces.Box(-1, 1, (1,))

    def skill(self, action):
        return 1 - abs(action[0] - (0 if self.cue > 0.7 else 1))


class Count(Bandit):
    """The cue is one of very many values, whose order counts."""

    observation_space = spaces.Discrete(50_000, start=7)

    def show(self):
        return 7 + int((super().show()[0] + 1) * 25_000)


class Shortcut(Bandit):
    """Action 1 pays 1 more, and once in `odds` times it crashes."""

    action_space = spaces.Discrete(2)

    def __init__(self, odds, crash):
        super().__init__()
        self.odds, self.crash = odds, crash

    def skill(self, action):
        return 1 + action * (1 - self.crash * (self.np_random.random() * self.odds < 1))


class Investment(Bandit):
    """Action 1 costs 0.3. Under a positive cue it pays 1 later, and nothing shows that it will."""

    action_space = spaces.Discrete(2)

    def __init__(self, delay):
        super().__init__()
        self.coming = [0] * delay

    def step(self, action):
        self.coming.append(action * (self.cue > 0))
        obs, *_, info = super().step(action)
        return obs, self.coming.pop(0) - 0.3 * action, False, False, info

    def skill(self, action):
        return action == (self.cue > 0)


class Quitting(gymnasium.Env):
    """Each step costs 1. Action 0, three times in a row, ends the episode for nothing."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.run = self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.run, self.steps = 0 if action else self.run + 1, self.steps + 1
        return np.float32([self.run]), -1.0, self.run == 3, self.steps == 50, {}


class Alternating(Quitting):
    """Pays for an action that differs from the last, and shows nothing. Only chance can do that."""

    action_space = spaces.Discrete(2)

    def step(self, action):
        reward, self.run, self.steps = float(action != self.run), action, self.steps + 1
        return np.float32([0]), reward, False, self.steps == 20, {}
