"""Trains on Ray across three network namespaces: `python benchmarks/cluster.py --help`."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import psutil
from common import Figure, print_heading, print_machine, print_row
from hosts import ADDRESS, HEAD, WORKERS, Hosts, ray_cluster

ON_RAY = f"--engine ray --address {ADDRESS}"


def train(hosts: Hosts, options: str, fault: Callable[[], None] | None = None) -> dict[str, Any]:
    """Train CartPole from the head. The fault comes once the run has made some updates."""
    run = Path(tempfile.mkdtemp(dir=hosts.folder))
    command = [sys.executable, "-m", "yimpala", "train", "CartPole-v1", "--json", "--quiet"]
    driver = hosts.popen(HEAD, *command, "--out", run, *options.split(), stdout=subprocess.PIPE)
    if fault:
        metrics = run / "metrics.jsonl"
        while driver.poll() is None and (not metrics.exists() or metrics.stat().st_size < 5000):
            time.sleep(0.05)
        fault()
    printed = driver.communicate(timeout=300)[0]
    if driver.returncode:
        raise SystemExit(f"The run failed: {options}")
    summary: dict[str, Any] = json.loads(printed)
    fates = dict(summary["samples"])
    if fates.pop("sent") != sum(fates.values()):
        raise SystemExit(f"The samples do not add up: {summary['samples']}")
    return summary


def queue_process(hosts: Hosts) -> psutil.Process:
    """It runs beside the learner."""
    on_head = map(psutil.Process, hosts.pids(HEAD))
    return next(p for p in on_head if "ray::TrajectoryQueue" in " ".join(p.cmdline()))


@click.group()
def main() -> None:
    """Each command sets the hosts up and takes them down."""
    print_machine()


@main.command()
@click.option("--mode", default="async")
def faults(mode: str) -> None:
    """Solve CartPole while hosts and roles fail."""

    def cut_off() -> None:
        hosts.link(WORKERS[1], "down")
        time.sleep(8)
        hosts.link(WORKERS[1], "up")

    # The simulated delay leaves time for the faults. Each worker has room for two actors.
    slow = f"{ON_RAY} --mode {mode} --actors 4 --step-delay 0.005 --node-seconds 5"
    with ray_cluster(cpus=2, workers=1) as hosts:
        for name, options, fault in (
            ("a worker arrives", f"{slow} --seconds 25", lambda: hosts.start_ray(WORKERS[1], 2)),
            ("no fault", f"{ON_RAY} --mode {mode} --actors 4", None),
            ("the queue is killed", slow, lambda: queue_process(hosts).kill()),
            ("a worker is cut off for 8 s", f"{slow} --steps 7e5", cut_off),
            ("a worker is killed", slow, lambda: hosts.kill(WORKERS[1])),
        ):
            summary = train(hosts, options, fault)
            shown = ("solved", "hosts", "actor_restarts", "recoveries", "samples")
            print(f"{name}:", *(f"{key} {summary[key]}" for key in shown), flush=True)
        for engine in ("--engine embedded", ON_RAY):
            summary = train(hosts, f"{engine} --mode sync --actors 2 --steps 1e5")
            print(f"sync on {summary['engine']}: {summary['weights_sha256']}")


@main.command()
@click.option("--seeds", default=3)
def speed(seeds: int) -> None:
    """The engines' throughput."""
    print_heading("2 actors", "`embedded`", "`ray`")
    with ray_cluster(cpus=1) as hosts:
        for name, options in (("Default", ""), ("`--preset throughput`", "--preset throughput")):
            rates: dict[str, list[float]] = {"--engine embedded": [], ON_RAY: []}
            for seed, (engine, found) in itertools.product(range(seeds), rates.items()):
                summary = train(hosts, f"{engine} {options} --actors 2 --seconds 3 --seed {seed}")
                found.append(summary["steps_per_second"])
            print_row(name, *map(Figure, rates.values()))


@main.command()
@click.option("--seeds", default=3)
def overlap(seeds: int) -> None:
    """The modes with rollouts of 50 ms, with no delay and with a round trip of 20 ms."""
    sizes = (
        f"{ON_RAY} --actors 4 --envs-per-actor 16 --unroll 32 --step-delay {0.05 / 32} --seconds 4"
    )
    print_heading("Added round trip", "`sync`", "`pipelined`", "`async`", "Its staleness")
    for round_trip in (0, 0.02):
        runs: dict[str, list[dict[str, Any]]] = {"sync": [], "pipelined": [], "async": []}
        with ray_cluster(cpus=2, round_trip=round_trip) as hosts:
            for seed, (mode, summaries) in itertools.product(range(seeds), runs.items()):
                summaries.append(train(hosts, f"{sizes} --mode {mode} --seed {seed}"))
        rates = ([run["steps_per_second"] for run in found] for found in runs.values())
        staleness = statistics.median(run["staleness"]["mean"] for run in runs["async"])
        print_row(f"{round_trip * 1000:g} ms", *map(Figure, rates), f"{staleness:.2f}")


if __name__ == "__main__":
    main()
