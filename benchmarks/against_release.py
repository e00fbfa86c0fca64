"""This tree's speed as a multiple of another commit's, in alternating pairs of runs."""

import atexit
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib

import click
import platformdirs
from common import ROOT, print_heading, print_machine, print_row

from yimpala.trainer.diagnostics.machine import cores
from yimpala.trainer.display import brief

TRAIN = [sys.executable, "-m", "yimpala", "train"]
CASES = {
    "impala": "CartPole-v1",
    "impala-2-actors": "CartPole-v1 --actors 2",
    "ppo": "CartPole-v1 --algo ppo",
    "throughput": "CartPole-v1 --preset throughput",
    "throughput-reinforce": "CartPole-v1 --preset throughput --algo reinforce",
    "stock": "CartPole-v1 --no-native",
    "battery": "battery:Battery --no-native --no-adaptive --hidden 64,64 --batch-size 1024 "
    "--unroll 256 --epochs 3 --minibatches 4 --replay-share 0",
    "own": "waiting:Waiting-v0 --env-arg step=0",
    "own-0.3ms": "waiting:Waiting-v0 --env-arg step=0 --env-arg work=0.0003",
    "own-3ms": "waiting:Waiting-v0 --env-arg step=0 --env-arg work=0.003",
    "own-waiting": "waiting:Waiting-v0",
    "lander": "LunarLander-v3 --preset throughput",
    "cheetah": "HalfCheetah-v5 --preset throughput",
    "replay": "CartPole-v1 --replay-share 0.5",
    "recurrent": "CartPole-v1 --algo ppo --recurrent 64",
    "sac": "Pendulum-v1 --algo sac",
    "minatar": "MinAtar/Breakout-v1 --actors 2 --batch-size 4096 --minibatches 16 --epochs 1",
    "nature-cnn": "ALE/Pong-v5 --model nature-cnn --actors 1 --batch-size 1024 "
    "--unroll 128 --epochs 3 --minibatches 4",
    "pong": "ALE/Pong-v5",
    "first-run": "CartPole-v1",
}


def installed(commit: str) -> str:
    """A folder with that commit's package, and those of its dependencies that this tree dropped."""
    full = subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()
    project = subprocess.check_output(
        ["git", "show", f"{full}:pyproject.toml"], cwd=ROOT, text=True
    )
    ours, theirs = map(dependencies, [(ROOT / "pyproject.toml").read_text(), project])
    wanted = [line for name, line in theirs.items() if name not in ours]
    if not (folder := platformdirs.user_cache_path("yimpala-peers") / full).exists():
        wanted.append(f"git+{ROOT.as_uri()}@{full}")
    if wanted:
        subprocess.run(
            ["uv", "pip", "install", "-q", "--no-deps", "--target", folder, *wanted], check=True
        )
    return str(folder)


def dependencies(project: str) -> dict[str, str]:
    """The requirements in the text of a pyproject.toml, by their names."""
    lines = tomllib.loads(project)["project"]["dependencies"]
    return {re.split(r"[^\w.-]", line)[0]: line for line in lines}


def variables_for(folder: str | None) -> dict[str, str]:
    """The environment variables with which Python finds that commit's package, or this tree's."""
    paths = filter(None, [folder, str(ROOT / "benchmarks/sides"), str(ROOT / "examples")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


@functools.cache
def options_for(case: str, folder: str | None) -> list[str]:
    """A case's options, except those that turn off what the commit does not have."""
    known = subprocess.check_output([*TRAIN, "--help"], env=variables_for(folder), text=True)
    return [word for word in CASES[case].split() if not word.startswith("--no-") or word in known]


def speed(case: str, folder: str | None, seconds: float) -> float:
    """Steps a second or, for the first run, whole runs a second from an empty cache."""
    with tempfile.TemporaryDirectory() as scratch:
        variables, command = variables_for(folder), [*TRAIN, *options_for(case, folder), "--json"]
        if case == "first-run":
            variables["NUMBA_CACHE_DIR"] = scratch
        else:
            command.append(f"--seconds={seconds}")
        began = time.perf_counter()
        done = subprocess.run(command, cwd=scratch, env=variables, capture_output=True, check=True)
        elapsed = time.perf_counter() - began
    return 1 / elapsed if case == "first-run" else json.loads(done.stdout)["steps_per_second"]


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--commit", default="eef16e6", show_default=True, help="The last release's.")
@click.option("--pairs", default=5, show_default=True)
@click.option("--busy", is_flag=True, help="Have other programs keep all cores busy.")
@click.option("--seconds", default=2.0, show_default=True, help="Of each run.")
def main(cases: tuple[str, ...], commit: str, pairs: int, busy: bool, seconds: float) -> None:
    print_machine()
    folder = installed(commit)
    print_heading("Options", "Now", f"At `{commit}`", "Ratio")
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
        cells = f"`{CASES[case]}`", f"{brief(ours)} steps/s", brief(theirs)
        if case == "first-run":
            cells = "A first run, from an empty cache", f"{1 / ours:.1f} s", f"{1 / theirs:.1f}"
        ratio = f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
        print_row(*cells, ratio)


if __name__ == "__main__":
    main()
