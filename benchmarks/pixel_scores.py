"""The time that the presets for pixels take to a score. It needs each game's extra.

A run stops when its mean return in training is there. Its policy then plays new episodes.
"""

from typing import NamedTuple

import click
from common import Figure, print_heading, print_machine, print_row, trained

import yimpala


class Goal(NamedTuple):
    score: float
    minutes: float
    episodes: int  # of the evaluation
    sticky: bool = True  # the game now and then repeats an action, as Atari's v5 do


# MinAtar's are those of PPO in Pgx (Koyamada et al. 2023).
GOALS = {
    "MinAtar/Asterix-v1": Goal(25, 15, 100),
    "MinAtar/Breakout-v1": Goal(50, 15, 100),
    "MinAtar/Freeway-v1": Goal(63, 15, 30),
    "MinAtar/Seaquest-v1": Goal(54, 15, 100),
    "MinAtar/SpaceInvaders-v1": Goal(150, 15, 100),
    "ALE/Pong-v5": Goal(18, 40, 10),
    "ALE/Pong-v5 without sticky actions": Goal(18, 40, 10, sticky=False),
    "CarRacing-v3": Goal(900, 10, 5),
}


def measure(env: str, seed: int) -> tuple[float | None, ...]:
    goal = GOALS[env]
    options = {"target_return": goal.score, "seconds": 60 * goal.minutes, "seed": seed}
    options["env_args"] = {} if goal.sticky else {"repeat_action_probability": 0.0}
    with trained(env.split()[0], **options) as run:
        played, summary = yimpala.evaluate(run, episodes=goal.episodes), run.summary
    minutes = summary["train_seconds"] / 60 if summary["solved"] else None
    found = (summary[name] for name in ("env_steps", "steps_per_second", "mean_return"))
    figures = minutes, *found, played["mean_return"]
    click.echo(f"{env}, seed {seed}: {figures}", err=True)
    return figures


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--seeds", default=1, show_default=True)
def main(names: tuple[str, ...], seeds: int) -> None:
    print_machine()
    print_heading("Game", "Goal", "Minutes", "Steps", "Steps/s", "Return in training", "In `eval`")
    for env, goal in GOALS.items():
        if not names or any(name in env for name in names):
            runs = [measure(env, seed) for seed in range(seeds)]
            aim = f"{goal.score} in {goal.minutes} minutes"
            print_row(env, aim, *map(Figure, zip(*runs, strict=True)))


if __name__ == "__main__":
    main()
