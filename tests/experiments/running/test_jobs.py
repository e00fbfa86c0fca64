"""Several runs of an experiment at once."""

import json
import signal

import psutil
import pytest
from helpers import alive, metrics, started, summary_of, wait_until
from scoring_envs import Indexed, KillsItsScorer

import yimpala
from yimpala.experiments.running import jobs
from yimpala.trainer.planning.resolving import resolve

SYNC = {"mode": "sync", "actors": 1, "batch_size": 256, "progress": False}
SHORT = {"env_args": {"max_episode_steps": 40}}  # scoring long episodes would take most of the time


@pytest.mark.slow
def test_a_comparison_does_not_depend_on_its_jobs(tmp_path):
    def compare(count):
        how = {"vary": {"lr": [1e-3, 5e-3]}, "seeds": 2, "steps": 5000, "baseline": "random"}
        out = tmp_path / str(count)
        found = yimpala.benchmark("compare", "CartPole-v1", jobs=count, out=out, **how, **SYNC)
        runs = [summary_of(run) for run in sorted(out.glob("runs/*"))]
        assert {run["jobs"] for run in runs} == {count}
        same = [found.summary[name] for name in ("baseline", "best_run")]
        same += [found.summary["comparison"][name] for name in ("verdict", "differences")]
        return same, [run["weights_sha256"] for run in runs]

    assert compare(1) == compare(2)


@pytest.mark.slow
def test_a_search_does_not_depend_on_its_jobs(tmp_path):
    pytest.importorskip("optuna")

    def search(count):
        how = {"trials": 14, "seeds": 1, "steps": 3000, "epochs": 1, "out": tmp_path / str(count)}
        found = yimpala.tune("CartPole-v1", jobs=count, **how, **SHORT, **SYNC).summary
        return found["trials"], found["winner"], found["verdict"]

    assert (alone := search(1)) == search(2)
    assert "pruned" in {trial["state"] for trial in alone[0]}


@pytest.mark.parametrize(
    ("options", "timed", "expected"),
    [
        ({"mode": "sync", "actors": 2}, False, 4),
        ({"mode": "pipelined", "actors": 1}, False, 4),
        ({"mode": "async", "actors": 1, "learner_threads": 3}, False, 2),
        ({"mode": "sync", "actors": 2}, True, 1),
        ({"mode": "sync", "actors": 2, "seconds": 1}, False, 1),
    ],
)
def test_the_default_fills_the_cores_unless_time_counts(monkeypatch, options, timed, expected):
    monkeypatch.setattr(jobs, "cores", lambda: 8)
    monkeypatch.setattr(jobs, "memory_bytes", lambda: 2**40)
    assert jobs.count_jobs([resolve("CartPole-v1", options)], None, timed) == expected


def test_jobs_that_cannot_work_are_refused(tmp_path):
    how = {"baseline": "random", "out": tmp_path, **SYNC}
    with pytest.raises(yimpala.InputError, match="env_index"):
        yimpala.benchmark("compare", Indexed, jobs=2, **how)
    with pytest.raises(yimpala.InputError, match="too many"):
        yimpala.benchmark("compare", "CartPole-v1", jobs=10**6, **how)
    with pytest.raises(yimpala.InputError, match="is for the bench 'compare'"):
        yimpala.benchmark("modes", "CartPole-v1", jobs=2)


@pytest.mark.slow
def test_a_lost_job_costs_one_run(tmp_path):
    how = {"vary": {"env_args.wanted": [0, 1]}, "seeds": 1, "steps": 1, "jobs": 2, **SYNC}
    with pytest.raises(yimpala.RunError, match="died of SIGKILL"):
        yimpala.benchmark("compare", KillsItsScorer, out=tmp_path, **how)
    trials = json.loads((tmp_path / "bench.json").read_text())["trials"]
    assert [bool(trial["error"]) for trial in trials] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_every_job_and_a_mild_one_saves_them(tmp_path, number):
    options = ["--vary", "lr=0.001,0.002", "--steps", "1e10", "--step-delay", 0.001, "--jobs", 2]
    with started("bench", "compare", "CartPole-v1", *options, "--out", tmp_path) as process:
        wait_until(lambda: sum(bool(metrics(run)) for run in tmp_path.glob("runs/*")) == 2)
        children = process.children(recursive=True)
        process.send_signal(number)
        psutil.wait_procs([process], 60)
    wait_until(lambda: not alive(children), 30)
    if number == signal.SIGINT:
        for run in tmp_path.glob("runs/*"):
            saved = summary_of(run)
            assert (saved["status"], saved["env_steps"]) == (
                "interrupted",
                metrics(run)[-1]["env_steps"],
            )
