"""What several test files need: running commands, reading run folders, and collecting steps."""

import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

from yimpala.actors.collector import Collector
from yimpala.cli import main
from yimpala.core.codec import encode
from yimpala.core.processes import watchdog
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.policy.weights import PolicyWeights, Weights
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.resolving import resolve

ROOT = Path(__file__).parents[2]
RELEASES = ROOT / "tests/releases"
COMMAND = [sys.executable, "-m", "yimpala"]
# A shell's `&` leaves SIGINT ignored, and `nohup` SIGHUP. A command would inherit that.
DEFAULT_SIGNALS = ["env", "--default-signal=INT,HUP"]
_PATH = [str(ROOT / "tests/support"), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
WITH_TOYS = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, _PATH))}
# Defaults that follow from `steps`. With them given, a short run is the start of a longer one.
FIXED_BY_STEPS = {
    "lr_horizon": 9000,
    "replay_share": 0.75,
    "epochs": 1,
    "gamma": 0.99,
    "rho_floor": 0,
}
# A short run draws each step up to 128 times. Four will do for an easy task, in less time.
LITTLE_REPLAY = {"replay_share": 0.75, "epochs": 1, "batch_size": 1024}


def cli(*arguments, **options):
    """Runs `yimpala` in a new process, which costs a second."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"env": WITH_TOYS} | options)


def cli_in_process(*arguments, cwd="."):
    """Runs `yimpala` in this process. A test of signals, hangs or imports needs `cli` instead."""
    argv, status = ["yimpala", *map(str, arguments)], 0
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(cwd)
        patch.setattr(sys, "argv", argv)
        # A command changes these for good, since it expects the process to end.
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(watchdog, "on_stuck", watchdog.on_stuck)
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(gc.unfreeze)
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
        with _redirected(1, "stdout", files[0]), _redirected(2, "stderr", files[1]):
            try:
                main()
            except SystemExit as stop:
                status = stop.code or 0
        for file in files:
            file.seek(0)
        return subprocess.CompletedProcess(argv, status, *(file.read() for file in files))


@contextlib.contextmanager
def _redirected(descriptor, name, file):
    """Sends a standard stream to a file, whether Python, C or a child process writes to it."""
    saved = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        with open(descriptor, "w", 1, closefd=False) as stream, mock.patch(f"sys.{name}", stream):
            yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


@contextlib.contextmanager
def started(*arguments, **options):
    """The command in the background, in a process group of its own as under a shell."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*DEFAULT_SIGNALS, *COMMAND, *map(str, arguments)]
    with psutil.Popen(command, env=WITH_TOYS, start_new_session=True, **pipes | options) as process:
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
    """The error that a call raises, as "Type: message", or "nothing". Ctrl-C goes through.

    Assert which words it holds. A check that some are absent would pass on any crash.
    """
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "nothing"


def collect(env, times=1, **options):
    """Trajectories of random weights, collected in this process."""
    plan = resolve(env, options)
    net = plan.network
    params = np.random.default_rng(0).normal(0, 0.2, net.size).astype("f")
    weights = PolicyWeights(0, params, np.array([[0], [1], [np.inf]]).repeat(net.inputs, 1), 1.0)
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    payloads = [collector.collect(encode(Weights((weights,)))).payload for _ in range(times)]
    collector.close()
    return plan, params, [Trajectory.decoded(payload) for payload in payloads]


def contents(folder):
    """The bytes of each file in a folder, by its path there."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
