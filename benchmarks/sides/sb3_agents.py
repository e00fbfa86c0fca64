"""Stable-Baselines3's PPO on a parallel game, which SuperSuit turns into a vector."""

import pkgutil

import supersuit
import torch
from stable_baselines3 import PPO
from trial import Trial

if __name__ == "__main__":
    trial = Trial()
    copies, processes = trial.settings["copies"], trial.settings["processes"]
    torch.set_num_threads(trial.settings["threads"])
    game = supersuit.pettingzoo_env_to_vec_env_v1(pkgutil.resolve_name(trial.env).parallel_env())
    envs = supersuit.concat_vec_envs_v1(game, copies, processes, "stable_baselines3")
    model = PPO("MlpPolicy", envs, n_steps=3072 // envs.num_envs, batch_size=256, n_epochs=10)
    model.learn(1)
    trial.begin(envs.num_envs)
    steps = 3072
    while model.learn(1, reset_num_timesteps=False) and not trial.over(steps, 100, 0):
        steps += 3072
    envs.close()
