"""Stable-Baselines3's PPO on a SubprocVecEnv: steps a second. A job in, a result out.

It stops within its first rollout, so no time for learning is counted against it.
"""

import json
import sys
import time

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

job, times = json.loads(sys.argv[1]), []
makers = [lambda: gymnasium.make(job["env"], **job["env_args"])] * job["copies"]
envs = SubprocVecEnv(makers, start_method="fork")


def go_on(*_):
    times.append(time.perf_counter())
    return times[-1] - times[0] < job["seconds"]


PPO("MlpPolicy", envs).learn(10**9, callback=go_on)
envs.close()
print(json.dumps({"rate": job["copies"] * (len(times) - 1) / (times[-1] - times[0])}))
