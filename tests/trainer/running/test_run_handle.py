"""Control of a run from Python: `on_update`, its handle, and calls of the environments."""

import csv

import faulty_envs
import msgspec
import numpy as np
import pytest
from fake_cluster import cluster_rules
from feature_envs import CompiledDoors, Flat, Levels, Pays, wrapped_levels
from gymnasium.vector import SyncVectorEnv
from helpers import FIXED_BY_STEPS, error_of, metrics, summary_of

import yimpala
from yimpala.actors.collector import Collector
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.replay.roles import EnvCall, EnvCallError
from yimpala.trainer.planning.resolving import resolve

SMALL = {"batch_size": 600, "unroll": 30, "envs_per_actor": 10}


@pytest.mark.slow
def test_the_best_policy_is_picked_by_a_key(train):
    key, best = "action:min", 0

    def paying_for(action):
        return lambda: Pays(Levels(), action)

    # It starts from a policy that is good by the key, and learns to be bad by it.
    # Only the first update is sure to be evaluated, so that one must not yet turn it.
    start = train(paying_for(best), steps=12_000, mode="sync", **SMALL)
    options = {"eval_every": 600, "eval_episodes": 1, "best_by": key, "lr": 1e-3, "mode": "sync"}
    result = train(paying_for(1 - best), init=start, steps=20_000, **options, **SMALL)
    assert result.summary["best_eval"]["info"]["action"] == best
    assert result.summary["last_eval"]["info"]["action"] == 1 - best
    assert yimpala.load(result, best=True).act([2]) == best


def test_the_handle_sees_every_update_and_can_log_save_and_stop(train, tmp_path):
    seen, kept = [], []

    def on_update(run):
        seen.append(run.metrics["updates"])
        if seen[-1] == 70:
            run.log("late", np.float32(2))
            run.save()
            kept.extend([run, run.policy, summary_of(tmp_path / "a")["updates"], run.metrics])
        if seen[-1] == 90:
            run.stop()

    result = train(on_update=on_update, out=tmp_path / "a", steps=1e9, batch_size=64, csv=True)
    handle, policy, saved, row = kept
    assert (seen, saved, result.summary["logged"]) == (list(range(1, 91)), 70, {"late": 2})
    assert row.keys() == metrics(result)[-1].keys()
    assert policy.value([0] * 4) != yimpala.load(result).value([0] * 4)
    assert "only while `on_update` has it" in error_of(handle.save)
    with (tmp_path / "a/metrics.csv").open() as file:
        logged = [line["logged/late"] for line in csv.DictReader(file)]
    assert (len(logged), logged[0], logged[-1]) == (len(metrics(result)), "", "2.0")


def five_levels(run):
    if run.metrics["updates"] <= 5:
        run.call_envs("raise_level", by=np.int64(1))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["embedded", "cluster"])
def test_calls_are_made_once_each_and_again_after_a_restart_and_a_resume(
    train, tmp_path, request, engine
):
    options = {"env_args": {"crash_marker": str(tmp_path / "m")}, "steps": 6000} | SMALL
    if engine == "cluster":
        request.getfixturevalue("cluster")
    result = train(wrapped_levels, on_update=five_levels, engine=engine, mode="sync", **options)
    assert result.summary["actor_restarts"] >= 1
    # A call at one update travels with the next version, and shows in the episodes after it.
    assert [row["max_return"] for row in metrics(result)][:4] == [0, 0, 3, 6]
    assert result.summary["mean_return"] == 15
    changes = {"steps": 6600, "progress": False}
    assert yimpala.resume(result, wrapped_levels, **changes).summary["mean_return"] == 15


@pytest.mark.slow
def test_calls_reach_a_vector_and_actors_that_skip_versions(train, monkeypatch):
    def vector():
        return SyncVectorEnv([wrapped_levels] * 10)

    with cluster_rules(monkeypatch):
        options = {"engine": "cluster", "batch_size": 300, "unroll": 30, "steps": 15_000}
        assert train(vector, on_update=five_levels, **options).summary["mean_return"] == 15


def test_calls_reach_a_compiled_environment_and_a_resume_stays_exact(train):
    options = {"action_mask": True, "mode": "sync", "on_update": five_levels} | SMALL
    options |= FIXED_BY_STEPS
    whole, half = (train(CompiledDoors, steps=steps, **options) for steps in (6000, 2400))
    assert whole.summary["mean_return"] == pytest.approx(6 * whole.summary["mean_length"])
    resumed = yimpala.resume(half, CompiledDoors, steps=6000, on_update=five_levels, progress=False)
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "call", "words"),
    [
        (Levels, ["rise"], "call_envs('rise') failed on Levels"),
        (Levels, ["raise_level", "a"], "TypeError: unsupported operand"),
        (Levels, ["raise_level", object()], "cannot send its arguments"),
        ("CartPole-v1", ["set_wrapper_attr", "gravity", 1], "give native=False"),
    ],
)
def test_a_bad_call_is_named_and_leaves_a_run_that_resumes(train, tmp_path, env, call, words):
    def always(run):
        run.call_envs(*call)

    said = error_of(train, env, on_update=always, out=tmp_path / "a", seconds=60, actors=1, **SMALL)
    assert words in said
    steps = summary_of(tmp_path / "a")["env_steps"] + 3000
    assert yimpala.resume(tmp_path / "a", env, steps=steps, progress=False).summary["env_steps"]


@pytest.mark.parametrize("place", ["reset", "step"])
def test_the_call_that_breaks_an_environment_is_found(place):
    plan = resolve(
        faulty_envs.Fragile, {"env_args": {"breaks": place}, "actors": 1, "batch_size": 32}
    )
    calls = [EnvCall(n, n, "set_level", msgspec.msgpack.encode(([n], {}))) for n in (1, 2, 3)]
    calls.append(EnvCall(4, 4, "set_level", calls[0].arguments))
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    with pytest.raises(EnvCallError, match=r"set_level.* broke") as caught:
        collector.collect(None, calls)
    assert caught.value.args[1] == 3


@pytest.mark.slow
def test_a_call_that_breaks_an_environment_is_dropped_so_that_the_run_resumes(train, tmp_path):
    options = {"env_args": {"breaks": "reset"}, "actors": 1, "batch_size": 32, "mode": "sync"}
    options |= {"on_update": lambda run: run.call_envs("set_level", min(run.metrics["updates"], 3))}
    assert "dropped" in error_of(train, "faulty_envs:Fragile", out=tmp_path / "a", **options)
    assert yimpala.resume(tmp_path / "a", steps=320, progress=False).summary["env_steps"] == 320


@pytest.mark.parametrize(
    "request_",
    [("log", "\udc80", 1), ("log", "x", 10**400), ("call_envs", "\udc80")],
    ids=["name", "number", "method"],
)
def test_what_cannot_be_stored_is_refused_and_the_run_is_saved(train, tmp_path, request_):
    def ask(run):
        run.log(np.str_("fine"), 1)
        getattr(run, request_[0])(*request_[1:])

    assert error_of(train, Flat, out=tmp_path / "a", on_update=ask).startswith("InputError")
    assert (summary_of(tmp_path / "a")["updates"], summary_of(tmp_path / "a")["logged"]) == (
        1,
        {"fine": 1},
    )
