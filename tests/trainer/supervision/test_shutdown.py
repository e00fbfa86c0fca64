"""However a run ends, its work is on disk and its environments are gone."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import (
    COMMAND,
    DEFAULT_SIGNALS,
    WITH_TOYS,
    alive,
    cli,
    error_of,
    finishes,
    metrics,
    started,
    summary_of,
    wait_until,
)

import yimpala

pytestmark = pytest.mark.slow
ENDLESS = ("train", "CartPole-v1", "--steps", "1e12")


def assert_all_saved(run, status):
    summary = summary_of(run)
    assert (summary["status"], summary["env_steps"]) == (status, metrics(run)[-1]["env_steps"])


def broken(run, fault, *flags):
    arguments = ("--env-arg", f"fault={fault}", "--env-arg", f"log={run}.log")
    return ("train", "faulty_envs:Broken-v0", *arguments, "--no-overlap", "--out", run, *flags)


def test_sighup_saves(tmp_path):
    with started(*ENDLESS, "--out", tmp_path) as process:
        wait_until(lambda: metrics(tmp_path))
        process.send_signal(signal.SIGHUP)
        assert finishes(process, 60) == 129
    assert_all_saved(tmp_path, "interrupted")


def test_a_terminal_that_closes_saves(tmp_path):
    pid, terminal = pty.fork()
    if not pid:
        os.execvp(DEFAULT_SIGNALS[0], [*DEFAULT_SIGNALS, *COMMAND, *ENDLESS, "--out", tmp_path])
    process = psutil.Process(pid)
    try:
        with os.fdopen(terminal, "rb", buffering=0) as screen:
            while b"staleness" not in screen.read(9999) or not metrics(tmp_path):
                pass
        assert finishes(process, 60) == 129
    finally:
        if process.is_running():
            process.kill()
            process.wait()
    assert_all_saved(tmp_path, "interrupted")


def test_under_nohup_sighup_stays_ignored(tmp_path):
    script = """if 1:
        import os, signal, yimpala
        hang_up = lambda _: os.kill(os.getpid(), signal.SIGHUP)
        print(yimpala.train("CartPole-v1", steps=30_000, callback=hang_up).summary["status"])
    """
    command = ["nohup", sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path) == b"finished\n"


def test_a_closed_pipe_saves(tmp_path):
    with started(*ENDLESS, "--out", tmp_path, stderr=subprocess.STDOUT) as process:
        wait_until(lambda: metrics(tmp_path))
        process.stdout.close()
        assert finishes(process, 60) == 141
    assert_all_saved(tmp_path, "interrupted")


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_a_callback_that_exits_saves(train, tmp_path, kind):
    def leave(row):
        if row["updates"] == 3:
            raise kind

    with pytest.raises(kind):
        train(out=tmp_path, callback=leave)
    assert_all_saved(tmp_path, "interrupted")


@pytest.mark.parametrize("how", ["removed", "moved", "unlocked"])
def test_a_suspended_run_leaves_a_newer_one_alone(train, tmp_path, how):
    def files():
        """The suspended run may remove a draft of its own."""
        found = (file for file in run.rglob("*") if file.is_file() and file.suffix != ".tmp")
        return {file: file.read_bytes() for file in found}

    run = tmp_path / "run"
    with started(*ENDLESS, "--out", run, "--checkpoint-seconds", 0.01) as process:
        wait_until(lambda: metrics(run))
        process.suspend()
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        if how == "unlocked":
            (run / ".lock").unlink()
            yimpala.resume(run, steps=summary_of(run)["env_steps"] + 1, progress=False)
        else:
            shutil.rmtree(run) if how == "removed" else run.rename(tmp_path / "old")
            train(out=run, steps=1, seed=1)
        newer = files()
        process.resume()
        status = finishes(process, 10)
        assert files().keys() == newer.keys()
        assert summary_of(run) == json.loads(newer[run / "summary.json"])
        assert (status, "Error: " in process.stderr.read()) == (1, True)


def test_a_killed_recording_leaves_no_dataset(train, tmp_path, monkeypatch):
    minari, run = pytest.importorskip("minari"), train(steps=1).path
    for variables in (os.environ, WITH_TOYS):
        monkeypatch.setitem(variables, "MINARI_DATASETS_PATH", str(tmp_path / "data"))
    with started("record", run, "--dataset", "pole/a-v0", "--episodes", 10**6):
        wait_until(lambda: list(tmp_path.rglob("*.hdf5")))
        assert "is being recorded" in error_of(yimpala.record, run, dataset="pole/a-v0")
    assert not (tmp_path / "data/pole/a-v0").exists()
    assert minari.list_local_datasets() == {}
    yimpala.record(run, dataset="pole/a-v0", episodes=2, progress=False)
    assert minari.load_dataset("pole/a-v0").total_episodes == 2
    assert not list(tmp_path.rglob("*.tmp"))


def test_every_environment_finishes_a_slow_close(tmp_path):
    sizes = ("--actors", 2, "--envs-per-actor", 4, "--steps", 1)
    assert cli(*broken(tmp_path / "run", "slow close", *sizes)).returncode == 0
    assert (tmp_path / "run.log").read_text().count("closed") == 9


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, None])
def test_what_an_environment_starts_ends_with_the_run(tmp_path, number):
    sizes = ("--actors", 1, "--batch-size", 32, "--steps", "1e9")
    with started(*broken(tmp_path / "run", "subprocess", *sizes)) as process:
        wait_until(lambda: metrics(tmp_path / "run"))
        words = (tmp_path / "run.log").read_text().split()
        sleepers = [psutil.Process(int(word)) for word in words if word.isdigit()]
        if number is None:  # the actor dies first
            sleepers[0].parent().kill()
            wait_until(lambda: metrics(tmp_path / "run")[-1]["actor_restarts"])
        process.send_signal(number or signal.SIGTERM)
        process.wait(60)
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not alive(sleepers), 10)
    left = [sleeper.kill() for sleeper in alive(sleepers)]
    assert (len(sleepers), left) == (2, [])


@pytest.mark.parametrize("place", ["make", "reset"])
def test_a_hang_before_the_first_step_is_announced_and_ends_at_the_limit(tmp_path, place):
    limits = ("--actors", 1, "--hang-seconds", 6, "--max-restarts", 0)
    with started(*broken(tmp_path / "run", f"hang in {place}", *limits)) as process:
        assert finishes(process, 45) == 1
        said = process.stderr.read()
    assert re.search(r"(?s)Waiting for .* After 6 s it counts as hung.*environment hung", said)


def test_a_hang_in_the_evaluator_ends_at_the_limit(tmp_path):
    # The run is too short to evaluate before its end, so the evaluator makes the third copy.
    sizes = ("--actors", 1, "--batch-size", 32, "--steps", 1, "--env-arg", "after=2")
    limits = ("--eval-every", 99, "--hang-seconds", 6)
    with started(*broken(tmp_path / "run", "hang in reset", *sizes, *limits)) as process:
        assert finishes(process, 45) == 0
        assert "Waiting for the environment of an evaluation" in process.stderr.read()
    assert_all_saved(tmp_path / "run", "finished")


def test_a_terminated_evaluation_closes_its_environment(train, tmp_path):
    log, run = tmp_path / "log", train("faulty_envs:Broken-v0", steps=1, actors=1).path
    with started("eval", run, "--episodes", 10**9, "--env-arg", f"log={log}") as process:
        wait_until(lambda: log.exists() and log.read_text().count("made") == 2)
        used = process.cpu_times().user
        wait_until(lambda: process.cpu_times().user > used + 0.1)
        process.terminate()
        assert finishes(process, 60) == 143
    assert log.read_text().count("closed") == 2
