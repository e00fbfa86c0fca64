import threading

import pytest
from feature_envs import CompiledDoors
from helpers import assert_adds_up, metrics

from yimpala.actors.actor import Actor
from yimpala.actors.collector import Collector
from yimpala.learner.server import ParameterServer
from yimpala.trainer import engines
from yimpala.trainer.engines.base import Needs
from yimpala.trainer.options.config import Config

JITTER = {"step_delay": 5e-5, "delay_kind": "random"}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "reinforce", "ppo"])
@pytest.mark.parametrize(("mode", "staleness"), [("sync", 0), ("pipelined", 1)])
def test_barrier_modes_repeat_however_actors_are_timed(train, algo, mode, staleness):
    options = {"algo": algo, "mode": mode, "steps": 20_000, "actors": 3, "queue_size": 1}
    options |= {"envs_per_actor": 4, "batch_size": 1000}
    timings = ({}, JITTER, JITTER | {"delay_kind": "slow-actor"})
    summaries = [train(**options, **timing).summary for timing in timings]
    assert len({summary["weights_sha256"] for summary in summaries}) == 1
    assert train(**options, seed=1).summary["weights_sha256"] != summaries[0]["weights_sha256"]
    for summary in summaries:
        assert summary["staleness"]["max"] == staleness
        assert summary["samples"]["dropped"] == 0
        assert_adds_up(summary)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algo": "ppo"},
        {"algo": "reinforce"},
        {"algo": "ppo", "hidden": "256,256", "epochs": 1},
        {"model": "torch-mlp", "batch_size": 30_000},
    ],
)
def test_the_weights_do_not_depend_on_the_learners_threads(train, options):
    if "model" in options:
        pytest.importorskip("torch")
    runs = (train(mode="sync", steps=30_000, learner_threads=n, **options) for n in (1, 2, 8))
    assert len({run.summary["weights_sha256"] for run in runs}) == 1


def test_each_actor_has_a_stream_of_its_own(train, monkeypatch):
    payloads, collect = [], Collector.collect

    def spy(collector, *pulled):
        collected = collect(collector, *pulled)
        payloads.extend([collected.payload] if collected else [])
        return collected

    monkeypatch.setattr(Collector, "collect", spy)
    train(mode="sync", actors=4, steps=1)
    assert len(set(payloads[:4])) == 4


@pytest.mark.parametrize(("mode", "updates"), [("async", 20), ("sync", 0)])
def test_only_a_barrier_waits_for_a_held_actor(train, monkeypatch, mode, updates):
    collect, pushers = Actor._collect, set()

    def held(actor, *arguments):
        if actor._identity.index == 0:
            actor._stopped.wait()
        pushers.add(actor._identity.index)
        return collect(actor, *arguments)

    monkeypatch.setattr(Actor, "_collect", held)
    limit = {"steps": 20 * 1024} if updates else {"seconds": 0.5}
    summary = train(mode=mode, actors=4, batch_size=1024, **limit).summary
    assert summary["updates"] == updates
    assert pushers >= {1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("queue_full", ["block", "drop-oldest"])
def test_the_queue_keeps_its_bound_and_the_counts_add_up(train, queue_full):
    result = train(actors=6, queue_size=2, queue_full=queue_full, epochs=20, steps=40_000)
    summary = result.summary
    assert summary["queue"]["max_depth"] == summary["queue"]["capacity"] == 2
    assert max(row["queue_depth"] for row in metrics(result)) <= 2
    assert (summary["samples"]["dropped"] > 0) == (queue_full == "drop-oldest")
    assert summary["samples"]["lost"] == 0
    assert summary["samples"]["sent"] <= summary["collected_steps"]
    assert_adds_up(summary)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "reinforce"])
@pytest.mark.parametrize("bound", [0, 1, 4])
def test_max_staleness_is_a_hard_bound(train, algo, bound):
    uneven = {"step_delay": 1e-4, "delay_kind": "slow-actor", "slow_factor": 20}
    summary = train(algo=algo, actors=8, max_staleness=bound, steps=60_000, **uneven).summary
    assert summary["staleness"]["max"] <= bound
    assert summary["env_steps"] >= 60_000
    assert_adds_up(summary)


@pytest.mark.parametrize("algo", ["impala", "ppo"])
def test_a_slow_learner_gets_steps_from_late_in_its_last_update(train, algo):
    options = {"algo": algo, "actors": 1, "epochs": 150, "batch_size": 256, "steps": 30 * 256}
    timed, free = (train(**options, unroll=32, queue_size=size).summary for size in (1, 2))
    assert 0 < timed["staleness"]["mean"] < 0.9 < free["staleness"]["mean"]
    assert timed["samples"]["lost"] == timed["samples"]["dropped"] == 0
    assert_adds_up(timed)


def test_an_injected_lag_is_exact_under_a_barrier_and_labelled(train):
    result = train(mode="sync", lag=3, batch_size=128, steps=10 * 128)
    assert result.summary["staleness"]["histogram"] == {"0": 128, "1": 128, "2": 128, "3": 896}
    assert {row["simulated"] for row in [result.summary, *metrics(result)]} == {"lag of 3"}


def test_the_correction_can_be_switched_off(train):
    options = {"mode": "sync", "lag": 4, "steps": 50_000}
    assert metrics(train(correction="none", **options))[-1]["mean_rho"] == 1
    assert metrics(train(**options))[-1]["mean_rho"] < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "reinforce", "ppo"])
def test_replay_fills_its_share_and_is_counted_apart(train, algo):
    summary = train(algo=algo, mode="sync", replay_share=0.25, steps=100_000).summary
    assert summary["replay"]["samples"] == pytest.approx(summary["env_steps"] / 3, rel=0.05)
    assert summary["replay"]["staleness"]["mean"] > 1
    assert summary["staleness"]["max"] == 0
    assert_adds_up(summary)


def test_the_engine_forgets_results_and_ends_its_threads():
    from yr.runtime_holder import global_runtime

    with engines.connect(Config()) as engine:
        pass  # local mode outlives the block
    runtime, threads = global_runtime.get_runtime(), threading.active_count()
    store = runtime._LocalModeRuntime__local_store
    maps = [runtime._LocalModeRuntime__object_ids]
    maps += [value for value in vars(type(store)).values() if isinstance(value, dict)]
    before = list(map(len, maps))

    class Echo:
        def say(self, text):
            return text

    echo = engine.spawn(Echo, needs=Needs(3, 0, 0))
    assert [echo.say(n) for n in range(50)] == list(range(50))
    engine.release(echo)
    assert len(maps) == 4
    assert list(map(len, maps)) == before
    assert threading.active_count() <= threads


def test_whole_episodes_make_batches_of_one_size_in_every_mode(train):
    options = {"algo": "reinforce", "preset": "none", "actors": 4, "steps": 32 * 200 * 3}
    for mode in ("sync", "async"):
        assert train("Pendulum-v1", mode=mode, **options).summary["updates"] == 3


@pytest.mark.slow
def test_many_embedded_actors_share_their_pulls_and_still_get_every_call(train, monkeypatch):
    def once(run):
        if run.metrics["updates"] == 3:
            run.call_envs("raise_level", 2)

    def counted(server, held, *rest):
        pulls.append(held)
        return pull(server, held, *rest)

    train(steps=1)  # declares the server with its own methods
    pulls, pull = [], ParameterServer.pull
    monkeypatch.setattr(ParameterServer, "pull", counted)
    options = {"actors": 32, "envs_per_actor": 2, "batch_size": 1024, "action_mask": True}
    summary = train(CompiledDoors, on_update=once, steps=60_000, replay_share=0, **options).summary
    assert sum(held >= 0 for held in pulls) <= 2 * summary["updates"] < summary["env_steps"] / 64
    assert summary["mean_return"] == pytest.approx(3 * summary["mean_length"])
    assert_adds_up(summary)


def test_rows_show_the_queue_as_the_learner_found_it_and_all_that_was_collected(train):
    rows = metrics(train(steps=40_000, epochs=50))
    assert max(row["queue_depth"] for row in rows) == 2
    rows += metrics(train(steps=1))
    assert all(row["collected_steps"] >= row["env_steps"] for row in rows)
