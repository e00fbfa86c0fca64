"""MaskablePPO or RecurrentPPO, until its training return is at a target. JSON in and out."""

import collections
import json
import statistics
import sys
import time

import gymnasium
import sb3_contrib
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

job = json.loads(sys.argv[1])
torch.set_num_threads(job.get("threads", 1))


class MaskFromInfo(gymnasium.Wrapper):
    def action_masks(self):
        return self.mask

    def reset(self, **arguments):
        return self.keep(self.env.reset(**arguments))

    def step(self, action):
        return self.keep(self.env.step(action))

    def keep(self, result):
        self.mask = result[-1].get("action_mask")
        return result


class Referee(BaseCallback):
    """Over the last 100 episodes, which flatters a little."""

    def __init__(self):
        super().__init__()
        self.returns = collections.deque(maxlen=100)

    def solved(self):
        return len(self.returns) == 100 and statistics.fmean(self.returns) >= job["target"]

    def _on_step(self):
        self.returns.extend(i["episode"]["r"] for i in self.locals["infos"] if "episode" in i)
        ended = any(self.locals["dones"]) and self.solved()
        return not ended and time.perf_counter() - began < job["seconds"]


settings = dict(job["settings"])
vector = make_vec_env(lambda: MaskFromInfo(gymnasium.make(job["env"])), settings.pop("n_envs", 1))
vector = VecNormalize(vector) if settings.pop("normalize", False) else vector
model = getattr(sb3_contrib, job["algo"])(env=vector, seed=job["seed"], **settings)
referee, began = Referee(), time.perf_counter()
model.learn(10**10, referee)
result = {"seconds": time.perf_counter() - began, "steps": model.num_timesteps}
result |= {"solved": referee.solved(), "return": statistics.fmean(referee.returns)}
print(json.dumps(result))
