"""Mixed actions and mixed observations, on the defaults of yimpala and of Stable-Baselines3.

A score is the share of the way from a random policy to the best one. It needs the ray and torch
extras, and `pip install dm_tree`. Ray itself is not started.
"""

import functools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import click
from common import Figure, print_heading, print_machine, print_row, trained
from peers import SIDES, python_of

import yimpala
from yimpala.trainer.diagnostics.machine import cores

sys.path.append(str(SIDES))
import mixed_tasks

RAY = find_spec("ray").submodule_search_locations[0]


@functools.cache
def ends_of(task: str) -> tuple[float, float]:
    env = mixed_tasks.make(task, RAY)
    (actions := mixed_tasks.make(task, RAY).action_space).seed(0)
    return mixed_tasks.score(env, lambda _: actions.sample()), mixed_tasks.score(env, env.best)


def share(task: str, score: float) -> float:
    random, best = ends_of(task)
    return (score - random) / (best - random)


def ours(task: str, steps: int, seed: int) -> tuple[float, float]:
    make = functools.partial(mixed_tasks.make, task, RAY)
    with trained(make, steps=steps, seed=seed) as result:
        score = mixed_tasks.score(make(), yimpala.load(result).act)
        return share(task, score), result.summary["train_seconds"]


def theirs(task: str, steps: int, threads: int, seed: int) -> tuple[float, float]:
    job = json.dumps({"task": task, "ray": RAY, "steps": steps, "seed": seed, "threads": threads})
    command = [python_of("sb3"), SIDES / "sb3_mixed.py", job]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return share(task, found["score"]), found["seconds"]


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
@click.option("--steps", default=300_000, show_default=True)
@click.option("--seeds", default=10, show_default=True)
@click.option("--their-seeds", default=3, show_default=True)
def actions(steps: int, seeds: int, their_seeds: int) -> None:
    """Against a Box wrapper with an argmax."""
    print_heading("Task", "yimpala", "Seeds at 95% or more", "Stable-Baselines3")
    tasks = "Buying", "Docking", "RepeatAfterMe"
    with ThreadPoolExecutor(cores()) as pool:
        jobs = {t: [pool.submit(theirs, t, steps, 1, s) for s in range(their_seeds)] for t in tasks}
        shares = {task: [ours(task, steps, seed)[0] for seed in range(seeds)] for task in tasks}
    for task in tasks:
        good = f"{sum(found >= 0.95 for found in shares[task])} of {seeds}"
        rival = Figure([job.result()[0] for job in jobs[task]], ".1%")
        print_row(task, Figure(shares[task], ".1%"), good, rival)


@main.command()
@click.option("--steps", default=20_480, show_default=True)
@click.option("--seeds", default=3, show_default=True)
def observations(steps: int, seeds: int) -> None:
    """Against MultiInputPolicy, in turns."""
    turns = [
        (ours("Pointing", steps, s), theirs("Pointing", steps, cores(), s)) for s in range(seeds)
    ]
    print_heading("System", "Score", "Seconds")
    for name, runs in zip(("yimpala", "Stable-Baselines3"), zip(*turns, strict=True), strict=True):
        scores, seconds = zip(*runs, strict=True)
        print_row(name, Figure(scores, ".1%"), Figure(seconds))


if __name__ == "__main__":
    main()
