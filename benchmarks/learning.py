"""The final policy's score on each standard task. Name tasks to run only those."""

import click
from common import Figure, print_heading, print_machine, print_row, trained

import yimpala
from yimpala.trainer.planning.resolving import resolve

# Each task's seeds, and the score that it is held to.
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


@click.command(help=__doc__)
@click.argument("tasks", nargs=-1, type=click.Choice(list(TASKS)))
@click.option("--mode", default="async", show_default=True)
def main(tasks: tuple[str, ...], mode: str) -> None:
    print_machine()
    print_heading("Task", "Steps", "Goal", "Score")
    for env in tasks or TASKS:
        (seeds, goal), steps = TASKS[env], resolve(env, {}).config.budget
        scores, episodes = [], 30 if env.endswith("-v5") else 100
        for seed in range(seeds):
            with trained(env, mode=mode, seed=seed, steps=steps) as result:
                scores.append(yimpala.evaluate(result, episodes=episodes)["mean_return"])
        print_row(env, f"{steps / 1e6:g}M", f"{goal:,}", Figure(scores, ",.0f"))


if __name__ == "__main__":
    main()
