"""Environments that wait: their overlapped steps, their failures, and the sizes that they get."""

import os
import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import psutil
import pytest
import waiting
from helpers import alive, assert_adds_up, collect, error_of, metrics, wait_until

import yimpala
from yimpala.actors.envs.overlap.timing import Pace
from yimpala.experiments.benches import modes
from yimpala.experiments.request import Request
from yimpala.replay.columns import CUT, GOES_ON
from yimpala.trainer.planning import fitting
from yimpala.trainer.planning.resolving import resolve

FOUR = {"overlap": True, "actors": 1, "envs_per_actor": 4, "batch_size": 32, "unroll": 8}
EXAMPLES = Path(__file__).parents[2] / "examples"


def log_of(folder):
    return [line.split() for line in (folder / "log").read_text().splitlines()]


@pytest.mark.parametrize("more", [{}, {"max_staleness": 1}, {"mode": "sync", "recurrent": 4}])
def test_every_step_arrives_once_and_in_order(more):
    _, _, trajectories = collect(waiting.Walk, 12, action_mask=True, **FOUR, **more)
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
    _, _, trajectories = collect(waiting.Walk, 8, env_args={"fault": "slow reset"}, **FOUR)
    indices = np.concatenate([trajectory.by_policy[0].obs[:, 0] for trajectory in trajectories])
    assert (len(indices), np.count_nonzero(indices == 1) <= 7) == (8 * 32, True)
    assert all(trajectory.by_policy[0].ends[-1] != GOES_ON for trajectory in trajectories)


def test_timing_decides_nothing_under_a_barrier(train):
    options = FOUR | {"steps": 320, "mode": "pipelined"}
    runs = [train(waiting.Walk, env_args={"wait": wait}, **options) for wait in (0, 0.003)]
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
    run = train(waiting.Walk, env_args=arguments, on_update=control, seconds=120, **FOUR, **limit)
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
    error = error_of(train, waiting.Walk, on_update=lambda run: run.call_envs("pay", 0), **FOUR)
    assert "call_envs('pay') failed on Walk, and is dropped" in error
    assert "ZeroDivisionError" in error


def test_a_run_that_waits_is_sized_recorded_and_repeated(train, capfd):
    options = {"env_args": {"wait": 0.02}, "steps": 600, "actors": None, "progress": True}
    run = train("waiting:Walk", **options)
    first_line = capfd.readouterr().err.splitlines()[0]
    assert "so 4 copies run at once" in first_line
    assert "Steps are few, so it learns more from each" in first_line
    stored = tomllib.loads((run.path / "config.toml").read_text())
    assert (stored["overlap"], stored["actors"], stored["envs_per_actor"]) == (True, 1, 4)
    assert run.summary["updates"] >= 4
    assert max(map(int, run.summary["staleness"]["histogram"])) >= 1  # steps that were under way
    assert_adds_up(run.summary)
    again = resolve(None, {}, file=run.path / "config.toml")
    assert (again.fit.pace, dict(again.config)["envs_per_actor"]) == (None, 4)
    assert yimpala.resume(run, steps=800, progress=False).summary["overlap"]


@pytest.mark.parametrize(
    ("env", "wait", "copies", "limit"),
    [(waiting.Licensed, 0.05, [3], "failure"), (waiting.Queued, 0.02, [1, 2, 3], "simulator")],
)
def test_a_simulator_is_not_swamped(tmp_path, env, wait, copies, limit):
    plan = resolve(env, {"env_args": {"wait": wait, "folder": str(tmp_path)}})
    assert (plan.environments in copies, plan.fit.pace.limit) == (True, limit)
    assert max(int(words[1]) for words in log_of(tmp_path)) < 8


def test_a_default_timeout_of_sockets_changes_nothing():
    socket.setdefaulttimeout(5)
    try:
        assert resolve(waiting.Walk, {"steps": 100, "env_args": {"wait": 0.02}}).config.overlap
    finally:
        socket.setdefaulttimeout(None)


def test_no_more_copies_are_made_than_were_allowed(tmp_path):
    options = {
        "actors": 1,
        "envs_per_actor": 1,
        "env_args": {"wait": 0.01, "folder": str(tmp_path)},
    }
    assert resolve(waiting.Walk, options).environments == 1
    assert [words[:2] for words in log_of(tmp_path)] == [["made", "0"], ["closed", "0"]] * 2


def test_an_environment_that_computes_is_not_overlapped():
    plan = resolve(waiting.Computing, {"env_args": {"wait": 0.004}})
    assert plan.fit.pace.computing >= 0.004
    assert (plan.config.overlap, plan.config.replay_share) == (False, 0.5)


@pytest.fixture
def timings(monkeypatch):
    """In place of the clock: each step waits 10 ms."""

    def timed(_task, most, *_):
        asked.append(most)
        return Pace(0.01, 1e-4, most)

    asked = []
    monkeypatch.setattr(fitting, "time_steps", timed)
    monkeypatch.setattr(fitting, "cores", lambda: 2)
    return asked


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        (waiting.Walk, {}, {"actors": 1, "envs_per_actor": 64, "unroll": 8, "batch_size": 1024}),
        (waiting.Walk, {"actors": 16}, {"envs_per_actor": 4, "overlap": True}),
        (waiting.Walk, {"steps": 8000}, {"envs_per_actor": 8, "unroll": 8, "lr_horizon": 8000}),
        (waiting.Walk, {"steps": 8000, "epochs": 2}, {"replay_share": 0, "batch_size": 1024}),
        (waiting.Walk, {"mode": "sync"}, {"overlap": False, "replay_share": 0}),
        (waiting.Walk, {"overlap": False}, {"overlap": False, "replay_share": 0}),
        (waiting.Dial, {"steps": 8000}, {"algo": "sac", "envs_per_actor": 8}),
        (waiting.Dial, {"steps": 8000, "log_std": -1}, {"algo": "impala"}),
        (waiting.Dial, {"steps": 8000, "recurrent": 8}, {"algo": "impala"}),
        ("Pendulum-v1", {"steps": 8000, "wrappers": "waiting:Delayed"}, {"algo": "sac"}),
        ("CartPole-v1", {"steps": 8000, "wrappers": "waiting:Delayed"}, {"batch_size": 256}),
        ("CartPole-v1", {"wrappers": "waiting:Delayed"}, {"batch_size": 6656, "overlap": True}),
        (waiting.Dial, {"seconds": 5}, {"algo": "impala"}),
    ],
)
def test_defaults_follow_the_pace_and_the_budget(timings, env, given, expected):
    config = dict(resolve(env, given).config)
    assert {name: config[name] for name in expected} == expected
    assert len(timings) == ("mode" not in given and "overlap" not in given)


def test_the_three_modes_are_sized_once_and_alike(timings):
    plans = modes(Request(waiting.Walk, {"steps": 9000}, None, None, "")).variants.values()
    configs = [dict(plan.config) | {"mode": ""} for plan in plans]
    assert (timings, configs[0]["overlap"], configs) == ([9], True, [configs[0]] * 3)


def test_a_bench_goes_on_with_the_sizes_that_it_had(timings, tmp_path):
    options = {"out": tmp_path, "progress": False, "seeds": 1, "steps": 100, "batch_size": 64}
    options["vary"] = {"lr": [0.001, 0.002]}
    first, again = (yimpala.benchmark("compare", waiting.Walk, **options).summary for _ in "12")
    assert (timings, again["trials"]) == ([4], first["trials"])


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


@pytest.mark.parametrize(("computing", "batch_size"), [(0.02, 256), (0.002, 1024)])
def test_a_minute_of_steps_that_compute_may_be_few(monkeypatch, computing, batch_size):
    monkeypatch.setattr(fitting, "time_steps", lambda *_: Pace(0, computing))
    assert resolve(waiting.Walk, {"seconds": 60, "actors": 2}).config.batch_size == batch_size
