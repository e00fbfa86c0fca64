"""Watches the memory, threads, open files and folder of runs. Each argument is one's options."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import click
import psutil
from common import print_heading, print_row

from yimpala.trainer.display import brief

RUNS = (
    "CartPole-v1 --preset throughput --steps 200e6",
    "CartPole-v1 --seconds 300",
    "CartPole-v1 --seconds 300 --no-native",
    "ALE/Pong-v5 --seconds 120",
    "CarRacing-v3 --seconds 120",
)


def usage(driver: psutil.Process) -> tuple[float, int, int]:
    """Resident MB, threads and open files, over the driver and its children."""
    processes = [driver, *driver.children(recursive=True)]
    return (
        sum(process.memory_info().rss for process in processes) / 1e6,
        sum(process.num_threads() for process in processes),
        sum(process.num_fds() for process in processes),
    )


def watch(options: str) -> None:
    """Print a run's row."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "yimpala", "train", *options.split(), "--quiet"]
        driver, readings = psutil.Popen([*command, "--out", folder]), []
        metrics = Path(folder, "metrics.jsonl")
        while driver.poll() is None:
            with contextlib.suppress(psutil.Error):
                if metrics.exists() and metrics.stat().st_size:
                    readings.append(usage(driver))
            time.sleep(0.25)
        summary = json.loads(Path(folder, "summary.json").read_text())
        size = sum(file.stat().st_size for file in Path(folder).rglob("*"))
    tenth = max(len(readings) // 10, 1)
    first, last = (map(max, zip(*x, strict=True)) for x in (readings[:tenth], readings[-tenth:]))
    changes = (f"{a:,.0f} → {b:,.0f}" for a, b in zip(first, last, strict=True))
    counts = map(brief, (summary["env_steps"], summary["steps_per_second"]))
    print_row(f"`{options}`", *counts, *changes, f"{size / 1e6:.1f} MB")


@click.command(help=__doc__)
@click.argument("runs", nargs=-1)
def main(runs: tuple[str, ...]) -> None:
    print_heading("Options", "Steps", "Steps/s", "MB", "Threads", "Open files", "Run folder")
    for options in runs or RUNS:
        watch(options)


if __name__ == "__main__":
    main()
