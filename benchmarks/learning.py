"""The final policy's score on each task with a preset. Name tasks to run only those."""

import statistics
import sys

import click
from common import print_machine, trained

import yimpala
from yimpala.trainer.config.resolving import resolve

# Each task's seeds, and the score that its preset is held to.
TASKS = {
    "Acrobot-v1": (5, -85),
    "MountainCar-v0": (5, -115),
    "MountainCarContinuous-v0": (5, 90),
    "Pendulum-v1": (5, -175),
    "LunarLander-v3": (5, 245),
    "HalfCheetah-v5": (3, 3000),
    "Hopper-v5": (3, 2400),
    "Walker2d-v5": (3, 2400),
}


def cell(env: str, mode: str, seeds: int, steps: int) -> str:
    """The median score and its range."""
    scores, episodes = [], 30 if env.endswith("-v5") else 100
    for seed in range(seeds):
        with trained(env, mode=mode, seed=seed, steps=steps) as result:
            scores.append(yimpala.evaluate(result, episodes=episodes)["mean_return"])
            print(f"{env}, {mode}, seed {seed}: {scores[-1]:.1f}", file=sys.stderr, flush=True)
    return f"**{statistics.median(scores):,.0f}** ({min(scores):,.0f} to {max(scores):,.0f})"


@click.command(help=__doc__)
@click.argument("tasks", nargs=-1, type=click.Choice(list(TASKS)))
def main(tasks: tuple[str, ...]) -> None:
    print_machine()
    print("| Task | Steps | Goal | `sync` | `async` |\n|---|---|---|---|---|")
    for env in tasks or TASKS:
        (seeds, goal), steps = TASKS[env], resolve(env, {}).config.budget
        cells = " | ".join(cell(env, mode, seeds, steps) for mode in ("sync", "async"))
        print(f"| {env} | {steps / 1e6:g}M | {goal:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
