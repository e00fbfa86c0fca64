"""Makes a game of a Gymnasium environment whose observations, actions and rewards are tuples.

Level-Based Foraging and the Robot Warehouse have one entry for each agent in that way:

    yimpala train tuple_game:TupleGame --env-arg id=lbforaging:Foraging-8x8-2p-2f-v3
"""

import gymnasium
from pettingzoo import ParallelEnv


class TupleGame(ParallelEnv):
    def __init__(self, id, **arguments):
        self.env = gymnasium.make(id, disable_env_checker=True, **arguments)
        self.metadata = {"name": id}
        self.possible_agents = [f"agent_{n}" for n in range(len(self.env.action_space))]

    def observation_space(self, agent):
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent):
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        observations, info = self.env.reset(seed=seed, options=options)
        return self.by_agent(observations), dict.fromkeys(self.agents, info)

    def step(self, actions):
        observations, rewards, *shared = self.env.step(tuple(actions[a] for a in self.agents))
        terminated, truncated, info = (dict.fromkeys(self.agents, x) for x in shared)
        if any(shared[:2]):
            self.agents = []
        return self.by_agent(observations), self.by_agent(rewards), terminated, truncated, info

    def by_agent(self, values):
        return dict(zip(self.possible_agents, values, strict=True))

    def close(self):
        self.env.close()
