"""Masked and recurrent policies, and sb3-contrib's beside them. It needs `pip install popgym`."""

import json
import math
import subprocess
import sys
from typing import Any

import click
from common import Figure, print_heading, print_machine, print_row, summary_of, trained
from peers import SIDES, python_of

import yimpala
from yimpala.trainer.diagnostics.machine import cores

sys.path.append(str(SIDES))
NO_VELOCITY = "no_velocity:CartPoleNoVel-v1"
MEMORY = {"algo": "ppo", "recurrent": 64}
# Each task's options, and the score that it is held to.
TASKS: dict[str, tuple[dict[str, Any], float]] = {
    NO_VELOCITY: ({"steps": 300_000}, 500),
    "no_velocity:PendulumNoVel-v1": ({"steps": 500_000, "gamma": 0.95}, -220),
    **{
        f"popgym:popgym-{name}Easy-v0": ({"steps": 5e6, "target_return": 0.96}, 0.95)
        for name in ("RepeatPrevious", "RepeatFirst", "PositionOnlyCartPole")
    },
}
# One LSTM of 64 units before two towers of 2x64, with yimpala's batches, minibatches and epochs.
SAME_SIZES = {
    "policy": "MlpLstmPolicy",
    "policy_kwargs": {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False},
    "normalize": True,
    **{"n_envs": 32, "n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3},
}
# The task, the target, yimpala's options, and the peer with its settings.
CONTESTS = {
    "masks": ("Taxi-v4", 7, {"action_mask": True}, "MaskablePPO", {"policy": "MlpPolicy"}),
    "memory": (NO_VELOCITY, 475, MEMORY, "RecurrentPPO", SAME_SIZES),
}


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
@click.option("--seeds", default=10, show_default=True)
def learning(seeds: int) -> None:
    """Tasks that need memory, in async."""
    print_heading("Task", "Goal", "Score", "Steps")
    for env, (options, goal) in TASKS.items():
        scores, steps = [], []
        for seed in range(seeds):
            with trained(env, seed=seed, actors=2, **MEMORY, **options) as result:
                scores.append(yimpala.evaluate(result, episodes=30)["mean_return"])
                steps.append(result.summary["env_steps"])
        print_row(env.rpartition(":")[2], goal, Figure(scores), Figure(steps))


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CONTESTS)))
@click.option("--seeds", default=2, show_default=True)
@click.option("--seconds", default=600, show_default=True, help="After which a run is cut.")
def contest(names: tuple[str, ...], seeds: int, seconds: int) -> None:
    """Seconds of training until the mean return of its episodes reaches the target."""
    print_heading("Task", "yimpala, seconds", "sb3-contrib", "Lead in steps/s")
    for name in names or CONTESTS:
        env, target, options, algo, settings = CONTESTS[name]
        job = {"env": env, "target": target, "algo": algo, "settings": settings}
        job |= {"seconds": seconds, "threads": cores()}
        figures = []
        for seed in range(seeds):
            ours = summary_of(env, seed=seed, target_return=target, seconds=seconds, **options)
            script = SIDES / "sb3_contrib_time.py"
            command = [python_of("sb3"), script, json.dumps(job | {"seed": seed})]
            theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            times = ours["seconds_to_target"], theirs["solved"] and theirs["seconds"]
            lead = ours["steps_per_second"] / (theirs["steps"] / theirs["seconds"])
            figures.append([*(time or math.inf for time in times), lead])
        task = f"{env.rpartition(':')[2]} to {target}, with {name}"
        print_row(task, *map(Figure, zip(*figures, strict=True)))


if __name__ == "__main__":
    main()
