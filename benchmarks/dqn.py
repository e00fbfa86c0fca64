"""DQN's scores and speed, and hindsight replay. It needs the box2d extra."""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
from common import Figure, print_heading, print_machine, print_row, summary_of
from defaults import printed
from peers import SIDES, python_of

from yimpala.trainer.diagnostics.machine import cores
from yimpala.trainer.display import brief

# The steps and the score of RL Zoo's tuned DQN.
ZOO = {
    "CartPole-v1": (50_000, 500),
    "Acrobot-v1": (100_000, -77),
    "MountainCar-v0": (120_000, -101),
    "LunarLander-v3": (100_000, 154),
}
# Each task's algorithm, steps, entry of `info` and further flags.
GOALS = {
    "bits:Bits": ("dqn", 200_000, "is_success", ()),
    "gymnasium_robotics:FetchReach-v4": ("sac", 10_000, "is_success", ()),
    "gymnasium_robotics:PointMaze_Open-v3": ("sac", 15_000, "success", ()),
}


def scored(env: str, steps: int, seed: int, *flags: Any) -> dict[str, Any]:
    """A run's last policy, over 100 episodes."""
    command = sys.executable, "-m", "yimpala"
    with tempfile.TemporaryDirectory() as run:
        options = "--steps", steps, "--seed", seed, "--learner-threads", 1, "--out", run, "--json"
        printed(*command, "train", env, *flags, *options)
        return printed(*command, "eval", run, "--json")


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
@click.argument("envs", nargs=-1, type=click.Choice(list(ZOO)))
@click.option("--seeds", default=5, show_default=True)
def learning(envs: tuple[str, ...], seeds: int) -> None:
    """Each task's final score, in async."""
    print_heading("Task", "Steps", "RL Zoo", "Score")
    with ThreadPoolExecutor(cores()) as pool:
        runs = {
            env: [
                pool.submit(scored, env, ZOO[env][0], seed, "--algo=dqn") for seed in range(seeds)
            ]
            for env in envs or ZOO
        }
        for env, found in runs.items():
            scores = [run.result()["mean_return"] for run in found]
            print_row(env, brief(ZOO[env][0]), ZOO[env][1], Figure(scores, ".0f"))


@main.command()
@click.argument("envs", nargs=-1, type=click.Choice(list(GOALS)))
@click.option("--seeds", default=3, show_default=True)
def hindsight(envs: tuple[str, ...], seeds: int) -> None:
    """The share of episodes that succeed. Without hindsight, one seed is run."""
    robotics = python_of("robotics").parents[1].glob("lib/*/site-packages")  # an older MuJoCo
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [SIDES, *robotics]))
    print_heading("Task", "Algorithm", "Steps", "`--hindsight`", "Without")
    with ThreadPoolExecutor(cores()) as pool:
        runs = {}
        for env in envs or GOALS:
            algo, steps, key, flags = GOALS[env]
            flags += f"--algo={algo}", f"--info={key}"
            runs[env] = [
                pool.submit(scored, env, steps, seed, *flags, "--hindsight")
                for seed in range(seeds)
            ]
            runs[env].append(pool.submit(scored, env, steps, 0, *flags))
        for env, found in runs.items():
            algo, steps, key, _ = GOALS[env]
            *shares, without = (run.result()["info"][key] for run in found)
            cells = Figure(shares, ".0%"), Figure([without], ".0%")
            print_row(env.rpartition(":")[2], f"`{algo}`", brief(steps), *cells)


@main.command()
@click.option("--pairs", default=3, show_default=True)
def speed(pairs: int) -> None:
    """Steps a second on Gymnasium's own CartPole, at the peers' default sizes and at ours."""
    print_heading("Network, rows, ratio", "Steps/s", "Stable-Baselines3", "Lead", "SBX", "Lead")
    for units, rows, ratio in ((64, 32, 0.25), (128, 128, 0.5)):
        sizes = {"hidden": [units] * 2, "sample_size": rows, "replay_ratio": ratio, "warmup": 0}
        job = {"env": "CartPole-v1", "units": units, "rows": rows, "ratio": ratio, "steps": 4096}
        ours, theirs = [], {"sb3": [], "sbx": []}
        for _ in range(pairs):
            run = summary_of("CartPole-v1", algo="dqn", native=False, seconds=3, **sizes)
            ours.append(run["steps_per_second"])
            for side, rates in theirs.items():
                given = json.dumps(job | {"side": side})
                rates.append(printed(python_of(side), SIDES / "dqn_rate.py", given)["rate"])
        cells = [Figure(ours)]
        for rates in theirs.values():
            cells += Figure(rates), Figure([a / b for a, b in zip(ours, rates, strict=True)])
        print_row(f"2x{units}, {rows}, {ratio}", *cells)


if __name__ == "__main__":
    main()
