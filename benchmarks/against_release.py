"""This tree's speed as a multiple of another install's, in alternating pairs of runs.

Install the other one with `pip install --no-deps --target FOLDER CHECKOUT`.
"""

import atexit
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import click
from common import print_machine

from yimpala.trainer.machine import cores

CASES = {
    "impala": "CartPole-v1",
    "impala-2-actors": "CartPole-v1 --actors 2",
    "ppo": "CartPole-v1 --algo ppo",
    "throughput": "CartPole-v1 --preset throughput",
    "throughput-reinforce": "CartPole-v1 --preset throughput --algo reinforce",
    "stock": "CartPole-v1 --no-native",
    "lander": "LunarLander-v3 --preset throughput",
    "cheetah": "HalfCheetah-v5 --preset throughput",
    "first-run": "CartPole-v1",
}


def speed(case: str, folder: str | None, seconds: float) -> float:
    """Steps a second or, for the first run, whole runs a second from an empty cache."""
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | ({"PYTHONPATH": folder} if folder else {})
        command = [sys.executable, "-m", "yimpala", "train", *CASES[case].split(), "--json"]
        if case == "first-run":
            variables["NUMBA_CACHE_DIR"] = scratch
        else:
            command.append(f"--seconds={seconds}")
        began = time.perf_counter()
        done = subprocess.run(command, cwd=scratch, env=variables, capture_output=True, check=True)
        elapsed = time.perf_counter() - began
    return 1 / elapsed if case == "first-run" else json.loads(done.stdout)["steps_per_second"]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True))
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--pairs", default=9, show_default=True)
@click.option("--busy", is_flag=True, help="Have other programs keep all cores busy.")
@click.option("--seconds", default=2.0, show_default=True, help="Of each run.")
def main(folder: str, cases: tuple[str, ...], pairs: int, busy: bool, seconds: float) -> None:
    print_machine()
    for _ in range(cores() if busy else 0):
        other = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        atexit.register(other.kill)
    for case in cases or CASES:
        speeds: dict[str | None, list[float]] = {None: [], folder: []}
        for pair in range(pairs):
            for side in list(speeds)[:: (-1) ** pair]:
                speeds[side].append(speed(case, side, seconds))
        ratios = [ours / theirs for ours, theirs in zip(*speeds.values(), strict=True)]
        ours, theirs = map(statistics.median, speeds.values())
        figures = f"{ours / 1e3:,.1f}K steps/s against {theirs / 1e3:,.1f}K"
        figures = f"{1 / ours:.1f} s against {1 / theirs:.1f}" if case == "first-run" else figures
        print(
            f"{case:21} x{statistics.median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f}): {figures}",
            flush=True,
        )


if __name__ == "__main__":
    main()
