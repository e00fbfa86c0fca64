"""Is async worth it? `bench modes` on real tasks, across hosts, and with more and more actors.

The runs are kept in the user's cache folder, so an interrupted study goes on. It needs the box2d,
mujoco, minatar and ray extras.
"""

import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import click
from common import ROOT, Figure, kept_runs, print_heading, print_machine, print_row
from hosts import ADDRESS, HEAD, ray_cluster

from yimpala.experiments.analysis.differences import differences
from yimpala.experiments.analysis.results import read_results
from yimpala.report.plots import bench_plot

SEEDS = 8
HOME = kept_runs()
# Each score is one that nearly all runs reach in their steps, and still on the rise of the curve.
TASKS = {
    "CartPole-v1": "--steps 2e5",
    "Acrobot-v1": "--steps 3e5",
    "Pendulum-v1": "--steps 1e5 --target-return -250",
    "LunarLander-v3": "--steps 4.5e5 --target-return 100",
    "HalfCheetah-v5": "--steps 2.5e5 --target-return 2000",
    "MinAtar/Breakout-v1": "--steps 3e5 --target-return 5",
}
FIGURES: dict[str, tuple[str, str]] = {
    "steps_per_second": ("Steps/s", ""),
    "staleness_mean": ("Staleness", ".1f"),
    "steps_to_target": ("Steps to the score", ""),
    "seconds_to_target": ("Seconds to it", ""),
}


def heading(first: str) -> None:
    print_heading(first, "Mode", *(name for name, _ in FIGURES.values()), "Share of sync's")


def modes(name: str, options: str, popen: Callable[..., Any] = subprocess.Popen) -> float:
    """Print a row for each mode, and return async's median seconds as a share of sync's.

    A figure that really differs from sync's is bold.
    """
    out = HOME / name.replace("/", "-")
    command = [sys.executable, "-m", "yimpala", "bench", "modes", *options.split()]
    if popen([*command, f"--seeds={SEEDS}", f"--out={out}"], stdout=sys.stderr).wait():
        raise click.ClickException(f"The bench failed: {options}")
    results, tested = read_results(out / "bench.json"), FIGURES.keys() - {"staleness_mean"}
    values = {r.label: {f: results.values(r.label, f) for f in tested} for r in results.rows}
    found = differences(values, [("pipelined", "sync"), ("async", "sync")])
    real = {(test.first, test.figure) for test in found if test.real}
    seconds = {
        label: statistics.median(x or math.inf for x in own["seconds_to_target"])
        for label, own in values.items()
    }
    for row in results.rows:
        cells = [
            f"{name}, to {results.target_return:g}" if row.label == "sync" else "",
            f"`{row.label}`",
        ]
        for figure, (_, style) in FIGURES.items():
            found = results.values(row.label, figure)
            cells.append(Figure(found, style, "interval", bold=(row.label, figure) in real))
        print_row(*cells, f"{seconds[row.label] / seconds['sync']:.2f}")
    return seconds["async"] / seconds["sync"]


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
def tasks() -> None:
    """Each task's preset, with nothing simulated. It also draws the manual's picture."""
    heading("Task")
    shares = [modes(env, f"{env} {options}") for env, options in TASKS.items()]
    mean = statistics.geometric_mean(shares)
    print_row("Geometric mean", "`async`", *[""] * len(FIGURES), f"{mean:.2f}")
    shown = read_results(HOME / "HalfCheetah-v5/bench.json")
    shown.command = "python benchmarks/study.py tasks"
    bench_plot.save(shown, ROOT / "docs/modes.png")


@main.command()
def hosts() -> None:
    """CartPole on Ray, with two workers that are 20 ms away and back. It needs root."""
    heading("Round trip")
    options = f"CartPole-v1 --steps 2e5 --engine ray --address {ADDRESS} --actors 2"
    with ray_cluster(cpus=1, round_trip=0.02) as cluster:
        modes("20 ms", options, lambda command, **how: cluster.popen(HEAD, *command, **how))


@main.command()
def actors() -> None:
    """CartPole with simulated step times. Each actor and the batch keep their size."""
    heading("Actors")
    # With 256 environments, one full episode of each already takes 128K steps.
    for count, steps in {2: 2.2e5, 8: 2.2e5, 32: 2.2e5, 64: 4e5}.items():
        sizes = f"--steps {steps} --envs-per-actor 4 --unroll 32 --batch-size 8192"
        delay = "--step-delay 0.0005 --delay-kind random"
        modes(str(count), f"CartPole-v1 {sizes} {delay} --actors {count}")


if __name__ == "__main__":
    main()
