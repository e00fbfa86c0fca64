"""Environments that are compiled from their own Python, against `--no-native`.

The third-party ones need `pip install popgym or-gym-inventory gym-anytrading` and the extras.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from common import ROOT, Figure, print_heading, print_machine, print_row

# Chosen before the translation was written.
THIRD_PARTY = (
    *("Taxi-v4", "FrozenLake-v1", "Blackjack-v1", "CliffWalking-v1"),
    *(f"MinAtar/{x}-v1" for x in ("Breakout", "Asterix", "Freeway", "Seaquest", "SpaceInvaders")),
    *(f"popgym:popgym-{x}Easy-v0" for x in ("RepeatPrevious", "HigherLower", "Battleship")),
    *(f"popgym:popgym-{x}Easy-v0" for x in ("MineSweeper", "MultiarmedBandit")),
    "or_gym_inventory.newsvendor:NewsvendorEnv",
    "or_gym_inventory.inventory_management:InvManagementBacklogEnv",
    *("gym_anytrading:stocks-v0", "gym_anytrading:forex-v0"),
    *("classic/tictactoe-v3", "classic/connect_four-v3"),
)
WRITTEN = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")
# The least work for the learner, so that the environment's speed shows.
LIGHT = "--preset throughput --model mlp --batch-size 16384 --unroll 256"
_PATHS = [os.environ.get("PYTHONPATH"), ROOT / "examples", ROOT / "benchmarks/sides"]
VARIABLES = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, _PATHS)))}


def train(env: str, options: str, **variables: str) -> tuple[dict, float]:
    """The summary of a run from the command line, and its seconds from launch to exit."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "yimpala", "train", env, *options.split(), "--json"]
        began = time.perf_counter()
        output = subprocess.check_output(
            [*command, "--out", folder], env=VARIABLES | variables, stderr=subprocess.DEVNULL
        )
    return json.loads(output.splitlines()[-1]), time.perf_counter() - began


def summaries(sides: list[tuple[str, str]], pairs: int) -> list[tuple[dict, ...]]:
    """Summaries of alternating runs, by side, once the first side's machine code is cached."""
    env, options = sides[0]
    any(train(env, f"{options} --seconds {x}")[0]["native"] for x in (0.7, 6))
    return list(zip(*([train(*side)[0] for side in sides] for _ in range(pairs)), strict=True))


def rates(runs: tuple[dict, ...]) -> list[float]:
    return [run["steps_per_second"] for run in runs]


def ratios(ours: list[float], theirs: list[float]) -> list[float]:
    return [a / b for a, b in zip(ours, theirs, strict=True)]


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
@click.argument("envs", nargs=-1)
@click.option("--seconds", default=4.0, show_default=True, help="Of each run.")
@click.option("--pairs", default=1, show_default=True)
@click.option("--options", default=LIGHT, show_default=True)
def speed(envs: tuple[str, ...], seconds: float, pairs: int, options: str) -> None:
    """Steps a second, at equal settings."""
    print_heading(
        "Environment", "A step in Python, µs", "Compiled, steps/s", "`--no-native`", "Ratio"
    )
    medians, options = [], f"{options} --seconds {seconds}"
    for env in envs or THIRD_PARTY:
        ours, plain = summaries([(env, options), (env, f"{options} --no-native")], pairs)
        step = [
            1e6 * run["time"]["actors"]["environment"] / run["collected_steps"] for run in plain
        ]
        gains, is_native = ratios(rates(ours), rates(plain)), all(run["native"] for run in ours)
        ratio = Figure(gains, ".1f") if is_native else "not compiled"
        cells = Figure(step, ".0f"), Figure(rates(ours)), Figure(rates(plain))
        print_row(env.rpartition(":")[2], *cells, ratio)
        medians += [statistics.median(gains)] * is_native
    print_row("Median", "", "", "", f"{statistics.median(medians):.1f}")


@main.command()
@click.option("--seconds", default=3.0, show_default=True, help="Of each run.")
@click.option("--pairs", default=3, show_default=True)
@click.option("--options", default=LIGHT, show_default=True)
def written(seconds: float, pairs: int, options: str) -> None:
    """The translation of each task that has a `CompiledEnv`, against that."""
    print_heading("Environment", "Translated, steps/s", "`CompiledEnv`", "Share")
    options = f"{options} --seconds {seconds}"
    for env in WRITTEN:
        sides = [("subclassed:make", f"{options} --env-arg name={env}"), (env, options)]
        ours, theirs = map(rates, runs := summaries(sides, pairs))
        assert all(run["native"] for run in runs[0])
        print_row(env, Figure(ours), Figure(theirs), Figure(ratios(ours, theirs), ".0%"))


@main.command()
@click.argument("envs", nargs=-1)
@click.option("--options", default="--steps 1e5", show_default=True)
@click.option("--pairs", default=3, show_default=True)
def delay(envs: tuple[str, ...], options: str, pairs: int) -> None:
    """Seconds from launch to exit, with the learner's kernels cached and the translation not."""
    print_heading("Environment", "First run, s", "Later run", "`--no-native`", "First, as a share")
    for env in envs or ("battery:Battery", "problems:LostSales", "Taxi-v4", "MinAtar/Seaquest-v1"):
        with tempfile.TemporaryDirectory() as cache:
            train(env, f"{options} --no-native", NUMBA_CACHE_DIR=cache)
            kernels, times = set(Path(cache).rglob("*.nbc")), []
            for _ in range(pairs):
                for file in set(Path(cache).rglob("*.nbc")) - kernels:
                    file.unlink()
                flags = "", "", "--no-native"
                times += [[train(env, f"{options} {x}", NUMBA_CACHE_DIR=cache)[1] for x in flags]]
        first, later, plain = map(list, zip(*times, strict=True))
        cells = (Figure(own, ".2f") for own in (first, later, plain))
        print_row(env, *cells, Figure(ratios(first, plain), ".0%"))


if __name__ == "__main__":
    main()
