"""How many copies of a waiting environment are added, under given timings."""

import collections
import contextlib
import random
import types

import numpy as np
import psutil
import pytest
import waiting_envs
from helpers import wait_until

from yimpala.actors.collector import Collector
from yimpala.actors.envs import pace as pace_module
from yimpala.actors.envs.overlap import growth
from yimpala.actors.envs.pace import Pace
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.resolving import resolve


def test_memory_is_counted_where_its_details_are_denied(monkeypatch):
    def denied(_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "memory_full_info", denied)
    assert growth._usage(psutil.Process())[0] > 1e7


@pytest.fixture
def clock(monkeypatch):
    """The grower's clock, which only the test moves. The machine has room for 128 copies."""
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(growth, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(growth.Grower, "_room_by_resource", lambda _: {"allowed": 128})
    return clock


def grow(clock, capacity, draw_wait, start_seconds=0.0):
    """The final pace and the most copies, on a server that answers `capacity` calls in 20 ms."""
    grower = growth.Grower(types.SimpleNamespace(spares=0), Pace(0.02, 0), template=0)
    most = 1
    while not grower.pace.limit:
        copies = grower.pace.copies
        clock.now += (mean := 0.02 * max(copies / capacity, 1))
        for lane in range(copies):
            grower.note(lane, pace_module.Lap(draw_wait(mean), 1e-4), steps=1)
        if (wanted := grower.wanted()) > copies:
            clock.now += start_seconds
            grower.joined(most := wanted)
    return grower.pace, most


@pytest.mark.parametrize("start_seconds", [0, 0.3, 2])
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_a_server_that_answers_one_call_at_a_time_is_not_swamped(clock, start_seconds, jitter):
    for rng in map(random.Random, range(20)):
        pace, most = grow(
            clock, 1, lambda mean, rng=rng: mean * (1 + jitter * rng.uniform(-1, 1)), start_seconds
        )
        assert pace.limit == "simulator"
        assert 1 <= pace.copies <= 3
        assert most <= 16


@pytest.mark.parametrize(("capacity", "least", "most"), [(10**6, 128, 128), (4, 2, 32)])
def test_uneven_waits_are_seldom_taken_for_a_queue(clock, capacity, least, most):
    kept = [
        grow(clock, capacity, lambda mean, rng=rng: rng.expovariate(1 / mean))[0].copies
        for rng in map(random.Random, range(200))
    ]
    assert sum(least <= copies <= most for copies in kept) >= 190, collections.Counter(kept)


@pytest.mark.parametrize("evaluates", [False, True])
@pytest.mark.parametrize("actors", [1, 3])
def test_the_numbers_of_all_actors_copies_have_no_gap_but_the_evaluators(actors, evaluates):
    options = {"actors": actors, "eval_every": 1000 if evaluates else None}
    rollouts = resolve(waiting_envs.Walk, options).at_pace(Pace(0.01, 1e-4)).rollouts
    specs = list(map(rollouts.of_actor, range(actors)))
    first = [spec.task.first_index + lane for spec in specs for lane in range(spec.envs)]
    added = [n for turn in zip(*(spec.growth.numbers for spec in specs), strict=True) for n in turn]
    assert len(added) > actors
    numbers = first + [len(first)] * evaluates + added
    assert numbers == list(range(len(numbers)))


@pytest.mark.slow
def test_added_copies_take_their_numbers_in_order(monkeypatch, tmp_path):
    monkeypatch.setattr(growth.Grower, "wanted", lambda grower: min(2 * grower.pace.copies, 6))
    options = {"actors": 1, "batch_size": 32, "env_args": {"wait": 0, "folder": str(tmp_path)}}
    rollouts = resolve(waiting_envs.Walk, options).at_pace(Pace(0.01, 1e-4)).rollouts
    collector, stepped = Collector(new_heartbeat(), rollouts, np.random.SeedSequence(0)), set()

    def all_have_stepped():
        steps = Trajectory.decoded(collector.collect(None).payload).by_policy[0]
        stepped.update(steps.obs[:, 0])  # each observes its own number
        return len(stepped) >= 6

    with contextlib.closing(collector):
        wait_until(all_have_stepped)
    assert sorted(stepped) == list(range(6))


def test_a_wait_counts_on_a_system_that_counts_no_sleeps(monkeypatch):
    readings = iter([(0, 0, 0, 0), (1.0, 0.25, 0, 0)])
    monkeypatch.setattr(pace_module, "_reading", lambda: next(readings))
    monkeypatch.setattr(pace_module.sys, "platform", "darwin")
    assert pace_module.Clock().lap() == (0.75, 0.25)
