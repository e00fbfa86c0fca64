"""The game that the runs in releases/0.3.0 name. This file is in their fingerprint."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SEEN, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


class Duel(ParallelEnv):
    """One round, in which the higher number wins the difference."""

    def __init__(self):
        self.metadata, self.possible_agents = {"name": "duel"}, ["player_0", "player_1"]

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return CHOICE

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.for_each(np.float32([0.5, -0.5])), self.for_each({})

    def step(self, actions):
        lead, self.agents = int(actions["player_0"]) - int(actions["player_1"]), []
        seen, *ends = map(self.for_each, (np.zeros(2, np.float32), True, False, {}))
        return seen, {"player_0": lead, "player_1": -lead}, *ends

    def for_each(self, value):
        return dict.fromkeys(self.possible_agents, value)
