"""Watches the memory, threads, open files and folder of `yimpala train ARGUMENTS`.

For example: python benchmarks/soak.py CartPole-v1 --seconds 1200
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import click
import psutil


def usage(driver: psutil.Process) -> tuple[float, int, int]:
    """Resident MB, threads and open files, over the driver and its children."""
    processes = [driver, *driver.children(recursive=True)]
    return (
        sum(process.memory_info().rss for process in processes) / 1e6,
        sum(process.num_threads() for process in processes),
        sum(process.num_fds() for process in processes),
    )


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, required=True)
@click.option("--out", help="Keep the run here.")
def main(arguments: tuple[str, ...], out: str | None) -> None:
    with contextlib.nullcontext(out) if out else tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "yimpala", "train", *arguments, "--quiet", "--out", folder]
        driver, readings = psutil.Popen(command), []
        metrics = Path(folder, "metrics.jsonl")
        while driver.poll() is None:
            with contextlib.suppress(psutil.Error):
                if metrics.exists() and metrics.stat().st_size:
                    readings.append(usage(driver))
            time.sleep(0.25)
        summary = json.loads(Path(folder, "summary.json").read_text())
        size = sum(file.stat().st_size for file in Path(folder).rglob("*"))

    print(
        f"{summary['env_steps']:,} steps in {summary['train_seconds']:.0f} s, {size / 1e6:.1f} MB"
    )
    print("| Tenth of the run | Most MB | Most threads | Most open files |\n|---|---|---|---|")
    for tenth in range(10):
        part = readings[len(readings) * tenth // 10 : len(readings) * (tenth + 1) // 10]
        memory, threads, files = map(max, zip(*part, strict=True))
        print(f"| {tenth + 1} | {memory:.0f} | {threads} | {files} |")


if __name__ == "__main__":
    main()
