"""Stable-Baselines3's default PPO on a task of mixed_tasks.py. A job in, a result out."""

import json
import sys
import time

import gymnasium
import mixed_tasks
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

job = json.loads(sys.argv[1])
torch.set_num_threads(job["threads"])


class AsBox(gymnasium.ActionWrapper):
    """What its users must write: one Box, with an argmax for each choice."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Box(-1, 1, (spaces.flatdim(env.action_space),))

    def action(self, action):
        flat, start = [], 0
        for leaf in mixed_tasks.leaves(self.env.action_space):
            own, start = action[start : start + spaces.flatdim(leaf)], start + spaces.flatdim(leaf)
            if isinstance(leaf, spaces.Box):
                flat.append(leaf.low + (own + 1) / 2 * (leaf.high - leaf.low))
            else:
                flat.append(np.arange(len(own)) == own.argmax())
        return spaces.unflatten(self.env.action_space, np.concatenate(flat))


def make():
    env = mixed_tasks.make(job["task"], job["ray"])
    return env if job["task"] == "Pointing" else gymnasium.wrappers.FlattenObservation(AsBox(env))


policy = "MultiInputPolicy" if job["task"] == "Pointing" else "MlpPolicy"
model, began = PPO(policy, make(), seed=job["seed"]), time.perf_counter()
model.learn(job["steps"])
seconds = time.perf_counter() - began
found = mixed_tasks.score(make(), lambda obs: model.predict(obs, deterministic=True)[0])
print(json.dumps({"seconds": seconds, "score": found}))
