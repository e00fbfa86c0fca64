"""What several test files need: running commands, reading run folders, and collecting steps."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from yimpala.actors.collector import Collector
from yimpala.core.codec import encode
from yimpala.core.heartbeat import new_heartbeat
from yimpala.policy.weights import Weights
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.resolving import resolve

ROOT = Path(__file__).parents[2]
RELEASES = ROOT / "tests/releases"
COMMAND = [sys.executable, "-m", "yimpala"]
_PATH = [str(ROOT / "tests/support"), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
WITH_TOYS = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, _PATH))}


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"env": WITH_TOYS} | options)


@contextlib.contextmanager
def started(*arguments):
    """The command in the background, in a process group of its own as under a shell."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*COMMAND, *map(str, arguments)]
    command = ["env", "--default-signal=INT", *command]  # a shell's `&` leaves it ignored
    with psutil.Popen(command, env=WITH_TOYS, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def metrics(run):
    file = Path(run, "metrics.jsonl")
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines]


def alive(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if running(process)]


def assert_adds_up(summary):
    samples = summary["samples"]
    fates = ("trained", "dropped", "unconsumed", "lost")
    assert samples["sent"] == sum(samples[fate] for fate in fates)
    assert samples["trained"] == summary["env_steps"]
    assert samples["trained"] == sum(summary["staleness"]["histogram"].values())


def summary_of(run):
    return json.loads(Path(run, "summary.json").read_text())


def finishes(process, seconds):
    """Its exit status, or None if it is still running then."""
    with contextlib.suppress(psutil.TimeoutExpired):
        return process.wait(seconds)
    return None


def error_of(function, *arguments, **options):
    """What it raises, in words, so that a test of the words fails on its assertion."""
    try:
        function(*arguments, **options)
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return "nothing"


def collect(env, times=1, **options):
    """Trajectories of random weights, collected in this process."""
    plan = resolve(env, options)
    net = plan.network
    params = np.random.default_rng(0).normal(0, 0.2, net.size).astype("f")
    weights = Weights(0, params, np.array([[0], [1], [np.inf]]).repeat(net.inputs, 1), 1.0)
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    payloads = [collector.collect(encode(weights)).payload for _ in range(times)]
    collector.close()
    return plan, params, [Trajectory.decoded(payload) for payload in payloads]


def contents(folder):
    """The bytes of each file in a folder, by its path there."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
