"""Kills the driver, then actors, at random moments; then tries every kind of fault, mixed."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import psutil
from common import print_heading, print_row
from mixed_faults import actors_among, mixed

import yimpala

COMMAND = [sys.executable, "-m", "yimpala"]


def start(run: Path, *options: str) -> psutil.Popen:
    """A run in the background, once it has made its first update."""
    command = [*COMMAND, "train", "CartPole-v1", "--out", run, "--quiet", *options]
    driver = psutil.Popen(command, stderr=subprocess.DEVNULL)
    metrics = run / "metrics.jsonl"
    while not (metrics.exists() and metrics.stat().st_size):
        assert driver.poll() is None, "the run ended before its first update"
        time.sleep(0.01)
    return driver


def survivors(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Those that are still running after five seconds. A zombie has ended."""
    left = processes
    for _ in range(100):
        _, left = psutil.wait_procs(left, timeout=0.05)
        left = [p for p in left if p.as_dict(["status"])["status"] != psutil.STATUS_ZOMBIE]
        if not left:
            break
    return left


def checked_summary(run: Path) -> dict[str, Any]:
    """The summary of a run whose counts add up and whose metrics have no repeat."""
    summary = json.loads((run / "summary.json").read_text())
    samples = dict(summary["samples"])
    assert summary["status"] == "finished"
    assert samples.pop("sent") == sum(samples.values()), summary["samples"]
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert all(a["updates"] < b["updates"] for a, b in itertools.pairwise(rows))
    assert rows[-1]["env_steps"] == summary["env_steps"]
    return dict(summary)


def kill_drivers(folder: Path, kills: int, rng: random.Random) -> None:
    """Every mode and both kinds of environment, with checkpoints so frequent that some are hit."""
    kinds = itertools.product(("async", "pipelined", "sync"), ("--native", "--no-native"))
    for number, (mode, native) in zip(range(kills), itertools.cycle(kinds), strict=False):
        run = folder / f"driver{number}"
        driver = start(run, native, "--mode", mode, "--steps=1e9", "--checkpoint-seconds=0.02")
        time.sleep(rng.uniform(0, 0.7))
        children = driver.children(recursive=True)
        driver.kill()
        driver.wait()
        assert not survivors(children), "a child outlived its driver"
        steps = json.loads((run / "summary.json").read_text())["env_steps"] + 30_000
        subprocess.run([*COMMAND, "resume", run, f"--steps={steps}", "--quiet"], check=True)
        assert checked_summary(run)["env_steps"] >= steps
    print_row("Drivers killed", kills, "Each run resumed and finished, and left no process")


def kill_actors(folder: Path, kills: int, rng: random.Random) -> None:
    """The run is slowed, so that it is still going when the last of them dies."""
    run = folder / "actors"
    options = ("--no-native", "--actors=4", "--envs-per-actor=32", "--step-delay=0.01")
    driver = start(run, *options, f"--steps={max(kills, 30) * 14_000}")
    killed: set[int] = set()
    while len(killed) < kills:
        time.sleep(rng.uniform(0.5, 1.5))
        assert driver.poll() is None, f"the run ended after {len(killed)} kills"
        others = (child for child in driver.children() if child.pid not in killed)
        if actors := actors_among(others):
            victim = rng.choice(actors)
            victim.kill()
            killed.add(victim.pid)
    children = driver.children(recursive=True)
    driver.wait()
    summary = checked_summary(run)
    assert not survivors(children)
    # The last training return would not do: the entropy bonus makes it waver, kills or no kills.
    score = yimpala.evaluate(run)["mean_return"]
    assert summary["solved"], summary["mean_return"]
    assert score >= 475, score
    print_row("Actors killed in one run", kills, f"It scored {score:.0f}, and its samples add up")


@click.command(help=__doc__)
@click.option("--kills", default=50, show_default=True)
@click.option("--faults", default=300, show_default=True, help="Of the mixed kinds.")
@click.option("--seed", default=0, show_default=True)
@click.option("--only", type=click.Choice(["drivers", "actors", "mixed"]))
def main(kills: int, faults: int, seed: int, only: str | None) -> None:
    parts = {"drivers": (kill_drivers, kills), "actors": (kill_actors, kills)}
    print_heading("Faults", "Count", "Outcome")
    for name, (part, count) in (parts | {"mixed": (mixed, faults)}).items():
        if only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder), count, random.Random(seed))


if __name__ == "__main__":
    main()
