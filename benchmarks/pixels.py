"""MinAtar Breakout against Stable-Baselines3's PPO, with the same CNN and the same time.

It needs the torch and minatar extras, and `pip install stable-baselines3`.
"""

import time
from collections.abc import Callable
from typing import Any

import click
import gymnasium
import numpy as np
import torch
from common import Figure, print_heading, print_machine, print_row, trained
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import yimpala
from yimpala.actors.envs.factory import find_source
from yimpala.policy.parts.pytorch.models import Cnn

ENV = "MinAtar/Breakout-v1"
Actor = Callable[[Any], Any]


def make() -> gymnasium.Env:
    return gymnasium.make(find_source(ENV))


class SmallCnn(BaseFeaturesExtractor):
    """yimpala's own, less the output layer that Stable-Baselines3 adds."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, 128)
        self.cnn = Cnn("small-cnn", space.shape, 1)
        del self.cnn.dense[-1]

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.cnn(obs)


class Deadline(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.began = seconds, time.perf_counter()

    def left(self, _: float = 0) -> float:
        return max(1 - (time.perf_counter() - self.began) / self.seconds, 0)

    def _on_step(self) -> bool:
        return self.left() > 0


def theirs(seed: int, seconds: float, envs: int, epochs: int, lr: float) -> tuple[Actor, int]:
    """Its learning rate falls to 0 over the time that it has."""
    vector, deadline = make_vec_env(make, envs, seed), Deadline(seconds)
    model = PPO(
        "MlpPolicy",
        vector,
        learning_rate=lambda _: lr * deadline.left(),
        n_steps=128,
        batch_size=envs * 128 // 8,
        n_epochs=epochs,
        ent_coef=0.01,
        policy_kwargs={"features_extractor_class": SmallCnn, "net_arch": []},
        seed=seed,
    )
    deadline.began = time.perf_counter()
    model.learn(10**9, deadline)
    return lambda obs: int(model.predict(obs, deterministic=True)[0]), model.num_timesteps


def ours(seed: int, seconds: float) -> tuple[Actor, int]:
    with trained(ENV, seed=seed, seconds=seconds) as result:
        return yimpala.load(result).act, result.summary["env_steps"]


def score(act: Actor) -> float:
    """The mean of 100 episodes under the likeliest actions, each cut at 10,000 steps."""
    env, returns = make(), np.zeros(100)
    for episode in range(100):
        obs, _ = env.reset(seed=10_000 + episode)
        for _ in range(10_000):
            obs, reward, terminated, _, _ = env.step(act(obs))
            returns[episode] += reward
            if terminated:
                break
    return float(returns.mean())


@click.command()
@click.option("--seeds", default=3)
@click.option("--seconds", default=300.0)
@click.option("--envs", default=64, help="Of Stable-Baselines3, as are the next two.")
@click.option("--epochs", default=3)
@click.option("--lr", default=6e-3)
def main(seeds: int, seconds: float, **settings: Any) -> None:
    """Train each side in turn, seed by seed."""
    print_machine()
    runs: dict[str, list[tuple[int, float]]] = {"yimpala": [], "Stable-Baselines3": []}
    for seed in range(seeds):
        for name in runs:
            act, steps = (
                ours(seed, seconds) if name == "yimpala" else theirs(seed, seconds, **settings)
            )
            runs[name].append((steps, score(act)))
    print_heading("System", "Steps", "Score")
    for name, found in runs.items():
        print_row(name, *map(Figure, zip(*found, strict=True)))


if __name__ == "__main__":
    main()
