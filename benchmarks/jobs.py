"""How much sooner a comparison ends with two jobs, and how long `yimpala runs` takes.

Both are timed from the launch of the command.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from common import Figure, print_heading, print_machine, print_row

COMPARE = "bench compare Acrobot-v1 --vary lr=0.001,0.003 --mode sync --actors 1 --quiet"
COMPARE += " --learner-threads 1"
LISTED = 200


def seconds_of(command: str, *more: object) -> float:
    began = time.perf_counter()
    words = [sys.executable, "-m", "yimpala", *command.split(), *map(str, more)]
    subprocess.run(words, check=True, capture_output=True)
    return time.perf_counter() - began


@click.command(help=__doc__)
@click.option("--pairs", default=3, show_default=True)
@click.option("--seeds", default=5, show_default=True)
@click.option("--steps", default=1_000_000, show_default=True)
def main(pairs: int, seeds: int, steps: int) -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        home, times = Path(name), {1: list[float](), 2: list[float]()}
        seconds_of(COMPARE, "--seeds", 1, "--steps", 1, "--jobs", 1, "--out", home / "compiling")
        for pair in range(pairs):
            for jobs in (2, 1) if pair % 2 else (1, 2):
                sizes = "--seeds", seeds, "--steps", steps, "--jobs", jobs
                times[jobs].append(seconds_of(COMPARE, *sizes, "--out", home / f"{pair}-{jobs}"))
        for number in range(LISTED):
            shutil.copytree(next(home.glob("0-1/runs/*")), home / "many" / str(number))
        listing = [seconds_of("runs", home / "many") for _ in range(5)]
    ratios = [alone / together for alone, together in zip(*times.values(), strict=True)]
    print_heading("Measure", "Result")
    for jobs, seconds in times.items():
        print_row(f"Seconds for {2 * seeds} runs with `--jobs {jobs}`", Figure(seconds))
    print_row("Their ratio", Figure(ratios))
    print_row(f"Seconds to list {LISTED} runs", Figure(listing))


if __name__ == "__main__":
    main()
