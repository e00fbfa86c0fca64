"""The environments and the model that the runs in releases/ name. They must never change."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Nested(gymnasium.Env):
    """Eight steps, each paying for repeating the observation's `choice` and first flag."""

    observation_space = spaces.Dict(
        choice=spaces.Discrete(3),
        rest=spaces.Tuple([spaces.Box(-5, 5, (2,)), spaces.MultiBinary(2)]),
    )
    action_space = spaces.MultiDiscrete([3, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 8
        return self.observe(), {}

    def step(self, action):
        reward = float(np.sum(action == self.wanted))
        self.left -= 1
        return self.observe(), reward, not self.left, False, {}

    def observe(self):
        rng = self.np_random
        choice, flags = int(rng.integers(3)), rng.integers(2, size=2, dtype=np.int8)
        self.wanted = np.array([choice, flags[0]])
        return {"choice": choice, "rest": (rng.uniform(-5, 5, 2).astype(np.float32), flags)}


class Grid(Nested):
    """Small integers in a 7x7x3 grid of bytes, as MiniGrid has. The first one is the cue."""

    observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def observe(self):
        grid = self.np_random.integers(11, size=(7, 7, 3), dtype=np.uint8)
        self.wanted = grid[0, 0, 0] % 3
        return grid


def __getattr__(name):
    if name != "Model":
        raise AttributeError(name)
    import torch

    class Model(torch.nn.Module):
        """It has a buffer, which is stored with the parameters."""

        def __init__(self, shape, outputs):
            super().__init__()
            self.register_buffer("projection", torch.randn(*shape, 6))
            self.last = torch.nn.Linear(6, outputs)

        def forward(self, obs):
            return self.last(torch.tanh(obs @ self.projection))

    return Model


gymnasium.register("PinnedNested-v0", Nested)
gymnasium.register("PinnedGrid-v0", Grid)
