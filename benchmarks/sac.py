"""SAC's scores, and its speed beside SBX's and PPO's. It needs the box2d and mujoco extras."""

import json
import subprocess
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import click
from common import Figure, print_heading, print_machine, print_row, summary_of, trained
from peers import SIDES, python_of

import yimpala
from yimpala.trainer.diagnostics.machine import cores
from yimpala.trainer.display import brief

CHEETAH = "HalfCheetah-v5"


class Task(NamedTuple):
    steps: int
    goal: int
    seeds: int = 3


TASKS = {
    CHEETAH: Task(100_000, 7500),
    "Hopper-v5": Task(100_000, 2300),
    "Walker2d-v5": Task(100_000, 2500),
    "InvertedDoublePendulum-v5": Task(100_000, 9000, seeds=5),
    "LunarLanderContinuous-v3": Task(100_000, 260),
    "Pendulum-v1": Task(20_000, -160),
}
_SBX_SIZES = {"preset": "none", "hidden": (256, 256), "sample_size": 256, "layer_norm": False}


def scored(env: str, seed: int) -> tuple[float, float]:
    """A run's score over 30 episodes, and its minutes of training."""
    with trained(env, algo="sac", seed=seed, steps=TASKS[env].steps, learner_threads=1) as run:
        found = yimpala.evaluate(run, episodes=30)["mean_return"], run.summary["train_seconds"] / 60
    click.echo(f"{env}, seed {seed}: {found}", err=True)
    return found


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
@click.argument("envs", nargs=-1, type=click.Choice(list(TASKS)))
def learning(envs: tuple[str, ...]) -> None:
    """The last policy's score under the defaults, in async. Each run has one core."""
    print_heading("Task", "Steps", "Seeds", "Goal", "Score", "Minutes")
    with ProcessPoolExecutor(cores()) as pool:
        runs = {env: pool.map(scored, [env] * TASKS[env].seeds, range(9)) for env in envs or TASKS}
        for env, found in runs.items():
            (steps, goal, seeds), (scores, minutes) = TASKS[env], zip(*found, strict=True)
            cells = brief(steps), seeds, f"{goal:,}", Figure(scores, ",.0f")
            print_row(env, *cells, Figure(minutes, ".1f", "median"))


@main.command()
@click.option("--pairs", default=5, show_default=True)
@click.option("--steps", default=1024, show_default=True)
def speed(pairs: int, steps: int) -> None:
    """Steps a second after the warm-up, at 2x256, 256 rows and one gradient step a step."""
    ours, theirs = [], {1: [], 32: []}  # by SBX's gradient steps to a call
    for _ in range(pairs):
        rows: list[dict[str, Any]] = []
        summary_of(CHEETAH, algo="sac", steps=512 + steps, callback=rows.append, **_SBX_SIZES)
        first, last = next(row for row in rows if row["env_steps"] >= 512), rows[-1]
        made, seconds = (last[key] - first[key] for key in ("gradient_steps", "train_seconds"))
        ours.append(made / seconds)
        for chunk, rates in theirs.items():
            job = json.dumps({"env": CHEETAH, "steps": steps, "chunk": chunk})
            command = [python_of("sbx"), SIDES / "sbx_rate.py", job]
            done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
            rates.append(json.loads(done.stdout)["steps_per_second"])
    print_heading("System", "Steps/s", "Lead")
    print_row("yimpala", Figure(ours), "")
    for chunk, rates in theirs.items():
        name = "its defaults" if chunk == 1 else f"`train_freq` and `gradient_steps` of {chunk}"
        leads = [mine / other for mine, other in zip(ours, rates, strict=True)]
        print_row(f"SBX, {name}", Figure(rates), Figure(leads))


@main.command()
@click.option("--seconds", default=900, show_default=True)
def slow(seconds: int) -> None:
    """Seconds to an evaluation of 4,000, with four environments of a simulated 20 ms a step."""
    sizes = {"actors": 4, "envs_per_actor": 1, "step_delay": 0.02}
    scoring = {"eval_every": 4096, "eval_episodes": 5}

    def reached(row: dict[str, Any]) -> bool:
        return bool(row["last_eval"]) and row["last_eval"]["mean_return"] >= 4000

    print_heading("Algorithm", "Best evaluation", "Seconds", "Steps")
    for algo in ("sac", "ppo"):
        run = summary_of(CHEETAH, algo=algo, seconds=seconds, callback=reached, **sizes, **scoring)
        best, seconds_taken = run["best_eval"]["mean_return"], run["train_seconds"]
        print_row(f"`{algo}`", f"{best:,.0f}", f"{seconds_taken:.0f}", brief(run["env_steps"]))


if __name__ == "__main__":
    main()
