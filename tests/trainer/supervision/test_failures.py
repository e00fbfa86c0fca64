import json
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import toy_envs  # noqa: F401 (registers its environments)
from faulty_envs import Licensed
from helpers import (
    alive,
    assert_adds_up,
    cli,
    cli_in_process,
    finishes,
    metrics,
    started,
    wait_until,
)

import yimpala
from yimpala.learner.learner import Learner
from yimpala.trainer.running import run
from yimpala.trainer.storage.folder import RunFolder

BROKEN = ("train", "faulty_envs:Broken-v0", "--actors", 1, "--batch-size", 64)

SMALL = {"batch_size": 256, "steps": 5000, "replay_share": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "mode", "cause"),
    [
        ("raise", "sync", "raise ZeroDivisionError"),
        ("exit", "pipelined", "SystemExit"),
        ("crash", "sync", "SIGKILL"),
        ("hang", "pipelined", "hung"),
        ("nan observation", "sync", "an observation that is NaN"),
        ("infinite reward", "sync", "a reward that is NaN or infinite: inf"),
    ],
)
def test_a_failed_actor_is_replaced(train, tmp_path, capsys, fault, mode, cause):
    arguments = {"fault": fault, "marker": str(tmp_path / "marker"), "at": 51}
    limit = {"hang_seconds": 8} if fault == "hang" else {}
    summary = train("Faulty-v0", env_args=arguments, mode=mode, **SMALL, **limit).summary
    assert cause in capsys.readouterr().err
    assert (summary["actor_restarts"], summary["env_steps"]) == (1, 5000)
    assert_adds_up(summary)


@pytest.mark.slow
def test_a_paced_async_run_outlives_its_only_actor(train, tmp_path):
    arguments = {"fault": "crash", "marker": str(tmp_path / "marker")}
    summary = train("Faulty-v0", env_args=arguments, actors=1, max_staleness=0, **SMALL).summary
    assert (summary["actor_restarts"], summary["env_steps"]) == (1, 5000)
    assert_adds_up(summary)


@pytest.mark.slow
def test_failure_with_no_progress_ends_the_run_with_its_traceback(tmp_path):
    faulty = ("toy_envs:Faulty-v0", "--env-arg", "fault=raise", "--env-arg", "at=1")
    done = cli_in_process("train", *faulty, "--max-restarts", 1, "--out", tmp_path / "run")
    assert done.returncode == 1
    assert "2 times in a row" in done.stderr
    assert done.stderr.rstrip().endswith("ZeroDivisionError: the simulator broke")


@pytest.mark.slow
def test_a_slow_environment_is_waited_for(train, capsys, monkeypatch):
    monkeypatch.setattr(run, "_SLOW_SECONDS", 1)
    options = {"actors": 1, "batch_size": 32, "steps": 32, "hang_seconds": 4}
    assert train("Slow-v0", **options).summary["actor_restarts"] == 0
    assert "A slow environment is waited for" in capsys.readouterr().err


def test_an_error_in_compiled_code_ends_the_run(train):
    with pytest.raises(yimpala.RunError, match="IndexError"):
        train("Overreach-v0", max_restarts=0)


@pytest.mark.slow
def test_compiled_code_that_hangs_is_reported(tmp_path):
    options = ("--actors", 1, "--hang-seconds", 1, "--out", tmp_path / "run")
    done = cli("train", "toy_envs:Spinning-v0", *options, timeout=120)
    assert (done.returncode, "cannot be killed" in done.stderr) == (1, True)


def test_an_error_in_the_learner_ends_the_run_and_saves_it(train, tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "update", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(out=tmp_path / "run")
    assert json.loads((tmp_path / "run/summary.json").read_text())["status"] == "failed"


@pytest.mark.slow
def test_an_infinite_gradient_never_reaches_the_weights(train, tmp_path):
    options = {
        "env_args": {"reward": 5e37},
        "adaptive": False,
        "actors": 1,
        "out": tmp_path / "run",
    }
    with pytest.raises(yimpala.RunError, match="gradient of update 1 is NaN or infinite"):
        train("OneState-v0", **options)
    state = RunFolder(tmp_path / "run").checkpoint().learner
    assert np.isfinite(state.weights.policies[0].params).all()
    assert np.isfinite(state.policies[0].adam).all()


def stuck(tmp_path):
    """A run whose only actor hangs after its first trajectory, and a marker that says so."""
    fault = ("--env-arg", "fault=hang", "--env-arg", f"marker={tmp_path / 'stuck'}")
    sizes = ("--actors", 1, "--batch-size", 32, "--no-overlap", "--no-adaptive")
    return started(
        "train", "toy_envs:Faulty-v0", *fault, *sizes, "--out", tmp_path / "run", "--json"
    )


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits_despite_a_stuck_environment(tmp_path, number):
    with stuck(tmp_path) as process:
        wait_until(lambda: (tmp_path / "stuck").exists() and metrics(tmp_path / "run"))
        children = process.children(recursive=True)
        os.killpg(process.pid, number)
        out, errors = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert "Traceback" not in errors
    assert json.loads(out)["status"] == "interrupted"
    assert RunFolder(tmp_path / "run").checkpoint().learner.env_steps == 32
    wait_until(lambda: not alive(children))


@pytest.mark.slow
def test_a_signal_cuts_short_a_long_update_behind_a_full_queue(tmp_path):
    options = ("--epochs", "1e9", "--out", tmp_path / "run", "--json")
    with started("train", "CartPole-v1", *options) as process:
        wait_until((tmp_path / "run/summary.json").exists)
        begun = process.cpu_times().user
        wait_until(lambda: process.cpu_times().user > begun + 2)
        process.send_signal(signal.SIGINT)
        summary = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, summary["updates"]) == (130, 0)
    assert_adds_up(summary)


@pytest.mark.slow
@pytest.mark.parametrize("twice", [False, True])
def test_children_go_by_themselves_when_the_driver_dies_at_once(tmp_path, twice):
    with stuck(tmp_path) as process:
        wait_until((tmp_path / "stuck").exists)
        children = process.children(recursive=True)
        while process.poll() is None:
            process.send_signal(signal.SIGINT if twice else signal.SIGKILL)
            psutil.wait_procs([process], timeout=0.1)
        assert process.stdout.read() == ""
    assert children
    wait_until(lambda: not alive(children))


def test_runs_in_one_process_leave_nothing_behind(tmp_path):
    script = """if 1:
        import psutil, yimpala
        me, counts = psutil.Process(), []
        for n in range(11):
            yimpala.train("CartPole-v1", steps=2000, native=n % 5 > 0, progress=False)
            counts.append((me.num_threads(), me.num_fds(), len(me.children())))
        assert all(last <= first for last, first in zip(counts[-1], counts[1])), counts
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.mark.slow
def test_a_bug_that_no_episode_outlives_ends_the_run(train):
    options = {"actors": 1, "batch_size": 4, "unroll": 4, "max_restarts": 1}
    with pytest.raises(yimpala.RunError, match="ZeroDivisionError"):
        train("Faulty-v0", env_args={"fault": "raise", "at": 6}, **options)


@pytest.mark.slow
def test_a_failed_evaluation_is_tried_again(train, tmp_path, capsys):
    # Only an evaluation plays one environment for that many steps.
    arguments = {"fault": "crash", "marker": str(tmp_path / "marker"), "at": 5}
    options = {"actors": 1, "batch_size": 4, "unroll": 1, "steps": 4, "mode": "sync"}
    summary = train("Faulty-v0", env_args=arguments, eval_every=1, **options).summary
    assert "An evaluation failed" in capsys.readouterr().err
    assert (summary["last_eval"]["env_steps"], summary["actor_restarts"]) == (4, 0)


@pytest.mark.slow
def test_each_environment_has_its_own_index_and_keeps_it_after_a_restart(train, tmp_path):
    options = {"mode": "sync", "envs_per_actor": 3, "eval_every": 2000, "eval_episodes": 1}
    arguments = {"folder": str(tmp_path), "crash": True}
    summary = train(Licensed, env_args=arguments, steps=2000, **options).summary
    taken = {file.name: len(file.read_text().split()) for file in tmp_path.glob("licence*")}
    assert summary["actor_restarts"] == 1
    # The first is also made to read the spaces, and the last is the evaluator's.
    assert [taken.pop(f"licence{index}") for index in range(7)] == [2, 1, 1, 2, 2, 2, 1]
    assert not taken


@pytest.mark.slow
def test_a_run_whose_actors_only_fail_fails_however_short(tmp_path):
    fault = ("--env-arg", "fault=raise in step", "--max-restarts", 99)
    done = cli_in_process(*BROKEN, *fault, "--seconds", 0.5, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.rstrip().endswith("EOFError: the simulator broke")


@pytest.mark.slow
def test_a_healthy_run_that_is_too_short_warns(train, capsys):
    assert train(seconds=0.1, step_delay=1).summary["updates"] == 0
    assert "its policy is untrained" in capsys.readouterr().err


@pytest.mark.slow
def test_a_fault_that_keeps_coming_back_ends_the_run(tmp_path):
    fault = ("--env-arg", "fault=nan observation", "--env-arg", "every=300", "--max-restarts", 2)
    with started(*BROKEN, *fault, "--quiet", "--out", tmp_path / "run") as process:
        assert finishes(process, 60) == 1
        assert "an observation that is NaN" in process.stderr.read().splitlines()[-1]
