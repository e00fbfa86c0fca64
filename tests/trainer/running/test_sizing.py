"""A run is sized from its own first steps, and a simulator is stepped only to train."""

import collections
import os
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import waiting_envs
from helpers import WITH_TOYS, assert_adds_up, error_of

import yimpala
from yimpala.experiments.running import paces
from yimpala.trainer.planning.resolving import resolve

AUTO = {"actors": None}


def counted(folder):
    """The steps of each `env_index`. No copy may have had two lives."""
    files = list(Path(folder).glob("steps-*"))
    steps = {int(file.name.split("-")[1]): file.read_text().count("\n") for file in files}
    assert len(steps) == len(files)
    return steps


def config_of(run):
    return tomllib.loads((run.path / "config.toml").read_text())


def until_limit(run):
    if run._recorder.summary("running").pace.limit:
        run.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wait", "options"),
    [
        (0, AUTO),
        (0, {"steps": 1}),
        (0, {"algo": "dqn", "max_staleness": 1}),
        (0, {"mode": "sync", "batch_size": 64}),
        (0, {"mode": "pipelined", "batch_size": 128, "actors": 3, "recurrent": 4}),
        (0.002, AUTO),
        (0.002, {"algo": "reinforce", "actors": None}),
        (0.002, {"envs_per_actor": 3}),
        (0.001, {"mode": "sync", "overlap": True, "envs_per_actor": 3, "batch_size": 96}),
    ],
)
def test_every_step_is_trained_on_and_none_is_beyond_the_budget(train, tmp_path, wait, options):
    options = {"steps": 333, "env_args": {"wait": wait, "folder": str(tmp_path)}} | options
    summary = train(waiting_envs.Counted, **options).summary
    steps = counted(tmp_path)  # each file is whole, although no copy has closed its own
    assert options["steps"] <= summary["env_steps"] <= sum(steps.values())
    assert sum(steps.values()) <= options["steps"] + len(steps)
    assert len(steps) >= summary["actors"] * summary["envs_per_actor"]  # some may be starting
    assert summary["overlap"] == bool(wait)
    assert summary["mean_length"] in (7, None)  # the first copy's episode has gone on unbroken
    assert_adds_up(summary)


@pytest.mark.parametrize("kind", ["train", "bench", "tune"])
def test_a_refused_command_sends_no_step(tmp_path, kind):
    if kind == "tune":
        pytest.importorskip("optuna")
    (tmp_path / "out" / "notes").mkdir(parents=True)
    how = {"env_args": {"folder": str(tmp_path)}, "out": tmp_path / "out", "progress": False}
    commands = {
        "train": yimpala.train,
        "bench": lambda *given, **named: yimpala.benchmark("modes", *given, **named),
        "tune": yimpala.tune,
    }
    assert "is not empty" in error_of(commands[kind], waiting_envs.Counted, **how)
    assert counted(tmp_path) == {}


@pytest.mark.slow
def test_a_run_that_waits_is_sized_recorded_and_repeated(train, capfd):
    run = train("waiting_envs:Walk", env_args={"wait": 0.03}, steps=600, progress=True, **AUTO)
    told = capfd.readouterr().err
    assert "so copies are added while they pay" in told
    assert "so 4 copies run at once; more might each get too few" in told
    stored = config_of(run)
    assert (stored["overlap"], stored["actors"], stored["envs_per_actor"]) == (True, 1, 4)
    assert max(map(int, run.summary["staleness"]["histogram"])) >= 1  # steps that were under way
    again = resolve(None, {}, file=run.path / "config.toml")
    assert (again.sizer, again.environments) == (None, 4)
    assert "too few for 5 actors" in error_of(yimpala.resume, run, steps=700, actors=5)
    resumed = yimpala.resume(run, steps=700, actors=3, progress=False).summary
    assert (resumed["actors"], resumed["envs_per_actor"], resumed["env_steps"]) == (3, 1, 700)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [{"every": 30, "wait": 0.1}, {"after": 1000, "wait": 0.005}], ids=["rare", "late"]
)
def test_waits_that_the_first_steps_do_not_show_are_overlapped(train, tmp_path, arguments):
    def control(run):
        if run.metrics["updates"] == 1:
            run.call_envs("pay", 10)
        if len(list(tmp_path.glob("steps-*"))) > 8 and run._recorder.summary("running").overlap:
            seen.append(run.metrics["min_return"])
        if len(seen) > 8:
            run.stop()

    seen, given = [], arguments | {"folder": str(tmp_path)}
    run = train(
        waiting_envs.Counted,
        env_args=given,
        on_update=control,
        steps=16_000,
        actors=1,
        batch_size=64,
    )
    assert run.summary["overlap"]
    assert run.summary["envs_per_actor"] > 1
    assert seen[-1] >= 70  # the added copies have had the call too
    assert 0 in counted(tmp_path)
    assert_adds_up(run.summary)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "copies", "limit", "said"),
    [
        (waiting_envs.Licensed, [3], "failure", "a further one failed: RuntimeError: no licence"),
        (waiting_envs.Queued, range(1, 17), "simulator", "more only waited longer"),
    ],
)
def test_a_simulator_is_not_swamped(train, tmp_path, capfd, env, copies, limit, said):
    """Real waits are uneven, so the exact number for a queue is checked in test_growth.py."""
    given = {"wait": 0.02, "folder": str(tmp_path)}
    run = train(env, env_args=given, seconds=60, on_update=until_limit, progress=True, **AUTO)
    pace, log = run.summary["pace"], (tmp_path / "log").read_text().splitlines()
    assert (pace["copies"] in copies, pace["limit"]) == (True, limit), pace
    assert said in capfd.readouterr().err
    made = collections.Counter(line.split()[1] for line in log[2:] if line.startswith("made"))
    assert (len(made) > pace["copies"], max(made.values()), run.summary["actor_restarts"]) == (
        True,
        1,
        0,
    )


@pytest.mark.slow
def test_a_licence_is_left_for_the_evaluator(train, tmp_path):
    how = {"steps": 40_000, "eval_every": 40_000, "eval_episodes": 1, "on_update": until_limit}
    summary = train(
        waiting_envs.Floating, env_args={"folder": str(tmp_path)}, **how, **AUTO
    ).summary
    assert (summary["envs_per_actor"], summary["pace"]["limit"]) == (2, "failure")
    assert summary["last_eval"]["env_steps"] == summary["env_steps"]


@pytest.mark.slow
def test_a_new_plan_keeps_the_first_copy_and_its_steps(train):
    summary = train(waiting_envs.Picky, steps=300, seconds=100, **AUTO).summary
    assert (summary["overlap"], summary["env_steps"]) == (True, 300)
    assert (summary["samples"]["sent"], summary["actor_restarts"]) == (300, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("hard", "limit"), [(100, "files"), (4096, "steps")])
def test_the_limit_on_open_files_is_raised_or_named(tmp_path, hard, limit):
    program = f"""
import resource, test_sizing, yimpala
resource.setrlimit(resource.RLIMIT_NOFILE, (100, {hard}))
how = dict(steps=48_000, on_update=test_sizing.until_limit, progress=False)
print(yimpala.train("waiting_envs:Walk", env_args=dict(wait=0.02), **how).summary["pace"]["limit"])
"""
    paths = {"PYTHONPATH": os.pathsep.join([WITH_TOYS["PYTHONPATH"], str(Path(__file__).parent)])}
    how = {"capture_output": True, "text": True, "cwd": tmp_path, "env": WITH_TOYS | paths}
    done = subprocess.run([sys.executable, "-c", program], **how)
    assert (done.stdout.strip(), "ulimit -n" in done.stderr) == (limit, limit == "files"), (
        done.stderr
    )


@pytest.mark.slow
def test_a_run_that_failed_at_its_first_step_is_sized_by_its_resume(train, tmp_path):
    how = {"env_args": {"wait": -1}, "steps": 400, "max_restarts": 0, "out": tmp_path / "run"}
    assert "ValueError" in error_of(train, "waiting_envs:Dial", **how, **AUTO)
    run = yimpala.resume(how["out"], env_args={"wait": 0.005}, progress=False)
    assert (run.summary["overlap"], run.summary["pace"]["is_overlapped"]) == (True, True)
    assert run.summary["env_steps"] == 400
    assert yimpala.resume(run, steps=440, progress=False).summary["env_steps"] == 440


@pytest.mark.slow
def test_a_default_timeout_of_sockets_changes_nothing(train):
    socket.setdefaulttimeout(5)
    try:
        assert train(waiting_envs.Walk, steps=200, **AUTO).summary["overlap"]
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.slow
def test_an_environment_that_computes_is_not_overlapped(train):
    run = train(waiting_envs.Computing, env_args={"wait": 0.004}, steps=100, **AUTO)
    assert run.summary["pace"]["computing"] >= 0.0035
    assert not run.summary["overlap"]


@pytest.mark.slow
def test_a_bench_goes_on_with_the_sizes_that_it_had(tmp_path, monkeypatch):
    options = {"out": tmp_path, "progress": False, "seeds": 1, "steps": 100, "batch_size": 64}
    options["vary"] = {"lr": [0.001, 0.002]}
    first = yimpala.benchmark("compare", waiting_envs.Walk, **options).summary
    assert [config["envs_per_actor"] for config in first["variants"].values()] == [4, 4]
    monkeypatch.setattr(paces, "pilot", None)
    assert (
        yimpala.benchmark("compare", waiting_envs.Walk, **options).summary["trials"]
        == first["trials"]
    )
