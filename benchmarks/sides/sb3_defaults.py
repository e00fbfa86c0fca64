"""Stable-Baselines3 with its defaults, on one core. A job in, a result out."""

import json
import pkgutil
import sys
import time

import gymnasium
import numpy as np
import stable_baselines3
import torch

job = json.loads(sys.argv[1])
torch.set_num_threads(1)


def make():
    env = gymnasium.make(job["env"], **job.get("env_args", {}))
    for wrapper in job.get("wrappers", ()):
        env = pkgutil.resolve_name(wrapper)(env)
    # Its MlpPolicy refuses a Tuple, and would divide a grid of small numbers by 255.
    return gymnasium.wrappers.FlattenObservation(env)


def score(act, episodes=50):
    env, total = make(), 0.0
    env.action_space.seed(0)
    for episode in range(episodes):
        obs, ends = env.reset(seed=10_000 + episode)[0], []
        while not any(ends):
            action = act(env, obs)
            obs, reward, *ends, _ = env.step(action.item() if np.ndim(action) == 0 else action)
            total += float(reward)
    return total / episodes


model = getattr(stable_baselines3, job.get("algo", "PPO"))("MlpPolicy", make(), seed=job["seed"])
began = time.perf_counter()
model.learn(job["steps"])
result = {
    "seconds": time.perf_counter() - began,
    "score": score(lambda _, obs: model.predict(obs, deterministic=True)[0]),
    "random": score(lambda env, _: env.action_space.sample()),
}
print(json.dumps(result))
