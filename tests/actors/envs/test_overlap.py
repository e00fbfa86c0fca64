"""Environments that wait: their overlapped steps and their failures."""

import os
import re
import subprocess
import sys

import numpy as np
import psutil
import pytest
import waiting_envs
from helpers import ROOT, alive, assert_adds_up, collect, error_of, metrics, wait_until

from yimpala.replay.columns import CUT, GOES_ON

pytestmark = pytest.mark.slow
FOUR = {"overlap": True, "actors": 1, "envs_per_actor": 4, "batch_size": 32, "unroll": 8}
EXAMPLES = ROOT / "examples"


def log_of(folder):
    return [line.split() for line in (folder / "log").read_text().splitlines()]


@pytest.mark.parametrize("more", [{}, {"max_staleness": 1}, {"mode": "sync", "recurrent": 4}])
def test_every_step_arrives_once_and_in_order(more):
    _, _, trajectories = collect(waiting_envs.Walk, 12, action_mask=True, **FOUR, **more)
    played = {index: [] for index in range(4)}
    for trajectory in trajectories:
        steps, following = trajectory.by_policy[0], trajectory.by_policy[0].next_obs()
        assert len(steps) == 32
        assert (following[:, :2] == steps.obs[:, :2] + [0, 1]).all()
        assert (following[:, 2] == steps.actions[:, 0]).all()
        assert (steps.rewards == steps.actions[:, 0]).all()
        assert (steps.masks == [1, 0, 1]).all()
        assert (steps.log_probs < 0).all()
        assert (steps.ends[following[:, 1] == 7] == CUT).all()
        assert (trajectory.episodes[:, 1] == 7).all()
        for index, step, _ in steps.obs:
            played[index].append(step)
    assert all(steps == [n % 7 for n in range(len(steps))] for steps in played.values())


def test_a_reset_that_never_ends_holds_up_no_other(tmp_path):
    _, _, trajectories = collect(waiting_envs.Walk, 8, env_args={"fault": "slow reset"}, **FOUR)
    indices = np.concatenate([trajectory.by_policy[0].obs[:, 0] for trajectory in trajectories])
    assert (len(indices), np.count_nonzero(indices == 1) <= 7) == (8 * 32, True)
    assert all(trajectory.by_policy[0].ends[-1] != GOES_ON for trajectory in trajectories)


def test_timing_decides_nothing_under_a_barrier(train):
    options = FOUR | {"steps": 320, "mode": "pipelined"}
    runs = [train(waiting_envs.Walk, env_args={"wait": wait}, **options) for wait in (0, 0.003)]
    assert runs[0].summary["weights_sha256"] == runs[1].summary["weights_sha256"]


@pytest.mark.parametrize(
    ("fault", "said"),
    [("raise", "the simulator broke"), ("crash", "died of SIGKILL"), ("hang", "It hung")],
)
def test_a_failed_copy_is_replaced_alone(train, tmp_path, capfd, fault, said):
    def control(run):
        if run.metrics["updates"] == 1:
            run.call_envs("pay", 10)
        if log_of(tmp_path)[-1][:2] == ["made", "1"] and len(log_of(tmp_path)) > 6:
            seen.append(True)
        if len(seen) > 30:
            run.stop()

    seen, arguments = [], {"fault": fault, "folder": str(tmp_path)}
    limit = {"hang_seconds": 10} if fault == "hang" else {}  # a busy machine stalls for seconds
    run = train(
        waiting_envs.Walk, env_args=arguments, on_update=control, seconds=120, **FOUR, **limit
    )
    told = capfd.readouterr().err
    assert re.search(f"(?s)Environment 1 failed and is being replaced.*{said}", told)
    assert run.summary["actor_restarts"] == 1, told
    assert_adds_up(run.summary)
    assert metrics(run)[-1]["min_return"] >= 70  # the new copy has had the call too
    log = log_of(tmp_path)[2:]  # after the copy that showed its spaces
    made = [words for words in log if words[0] == "made"]
    assert sorted(words[1] for words in made) == ["0", "1", "1", "2", "3"]
    assert len({words[2] for words in made}) == 5  # processes
    assert sum(words[0] == "closed" for words in log) == 4 + (fault == "raise")
    pids = [
        int(words[-1] if words[0] == "started" else words[2])
        for words in log
        if words[0] != "closed"
    ]
    wait_until(lambda: not alive(psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)), 5)


def test_a_call_that_fails_is_named_and_dropped(train):
    error = error_of(
        train, waiting_envs.Walk, on_update=lambda run: run.call_envs("pay", 0), **FOUR
    )
    assert "call_envs('pay') failed on Walk: ZeroDivisionError" in error
    assert "is dropped" in error
    assert "ZeroDivisionError" in error


def test_the_example_learns_and_connects_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from tank import Tank

    with Tank(env_index=70, first_port=22000 + os.getpid() % 5000) as env:
        before = env.reset(seed=1)[0]
        env.server.kill()
        env.server.wait()
        with pytest.raises(ConnectionError):
            env.step(0)
        assert env.reset(seed=1)[0] == before
    command = [sys.executable, EXAMPLES / "tank.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[0]) > -6  # either action alone gives about -16


def test_a_worker_imports_neither_numba_nor_yr():
    """Each copy of an environment would pay for them, in memory and in time."""
    script = "import sys, yimpala.actors.envs.overlap.worker; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "gymnasium" in imported
    assert not {"numba", "llvmlite", "yr"} & set(imported)
