"""What many embedded actors cost: `python benchmarks/many_actors.py --help`."""

import json
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import click
from common import Figure, print_heading, print_machine, print_row

from yimpala.trainer.diagnostics.forecast import Saturation

SIZES = "--envs-per-actor 8 --unroll 32 --batch-size 4096 --step-delay 0.01"
# Options, the count from which the forecast is made, and counts that pass the knee.
KNEES = {
    "Compiled, PPO, simulated 2 ms": ("CartPole-v1 --algo ppo --step-delay 0.002", 2, (24, 32)),
    "Short unrolls, simulated 1 ms": (f"CartPole-v1 {SIZES} --step-delay 0.001", 8, (48, 64)),
    "Compiled": ("CartPole-v1 --envs-per-actor 104", 1, (2, 4)),
    "Stock": ("Acrobot-v1 --no-native --algo impala --envs-per-actor 16", 1, (3, 4)),
    "Stock, simulated 2 ms": (
        "CartPole-v1 --no-native --envs-per-actor 32 --step-delay 0.002",
        2,
        (10, 14),
    ),
}


def trained(options: str, actors: int, seconds: float) -> dict[str, Any]:
    """The summary of a run in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "yimpala", "train", *options.split(), "--json", "--quiet"]
        command += [f"--actors={actors}", f"--seconds={seconds}", f"--out={folder}"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@click.group()
def main() -> None:
    print_machine()


@main.command()
@click.option("--counts", default="1,8,64,256")
@click.option("--repeats", default=3)
@click.option("--seconds", default=10.0)
def rates(counts: str, repeats: int, seconds: float) -> None:
    """Each actor's rate, as a share of its rate among the fewest."""
    runs: dict[int, list[dict[str, Any]]] = {int(count): [] for count in counts.split(",")}
    for _ in range(repeats):
        for actors, summaries in runs.items():
            summaries.append(trained(f"CartPole-v1 {SIZES}", actors, seconds))
    print_heading("Actors", "Steps/s", "Each, as a share of the fewest's", "Start-up")
    fewest = min(runs)
    first = statistics.median(summary["steps_per_second"] for summary in runs[fewest]) / fewest
    for actors, summaries in runs.items():
        speeds = [summary["steps_per_second"] for summary in summaries]
        shares = Figure([speed / actors / first for speed in speeds], ".0%", "median")
        start = Figure([summary["startup_seconds"] for summary in summaries], ".1f", "median", " s")
        print_row(actors, Figure(speeds, shown="median"), shares, start)


@main.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(KNEES)))
@click.option("--repeats", default=3)
@click.option("--seconds", default=4.0)
def knees(cases: tuple[str, ...], repeats: int, seconds: float) -> None:
    """A small run's forecast, against the best speed over that run's speed for each actor."""
    print_heading("Case", "From a run of", "Forecast", "Knee")
    for case in cases or KNEES:
        (options, few, many), forecasts, measured = KNEES[case], [], []
        for _ in range(repeats):
            small, *large = (trained(options, actors, seconds) for actors in (few, *many))
            limit, count = Saturation(**small["saturation"]).first()
            forecasts.append((max(count, 1), limit))
            best = max(run["steps_per_second"] for run in (small, *large))
            measured.append(best / (small["steps_per_second"] / few))
        (forecast, limit), knee = statistics.median_low(forecasts), statistics.median(measured)
        print_row(case, few, f"{forecast:.1f}, the {limit}", f"{knee:.1f}")


if __name__ == "__main__":
    main()
