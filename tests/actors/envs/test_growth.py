"""How many copies of a waiting environment are added, under given timings."""

import collections
import random
import types

import msgspec
import psutil
import pytest

from yimpala.actors.envs import pace as pace_module
from yimpala.actors.envs.overlap import growth
from yimpala.actors.envs.pace import Pace


def test_memory_is_counted_where_its_details_are_denied(monkeypatch):
    def denied(_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "memory_full_info", denied)
    assert growth._usage(psutil.Process())[0] > 1e7


@pytest.mark.parametrize(("capacity", "least", "most"), [(10**6, 128, 128), (4, 2, 32)])
def test_uneven_waits_are_seldom_taken_for_a_queue(monkeypatch, capacity, least, most):
    clock, kept = types.SimpleNamespace(now=0.0), []
    monkeypatch.setattr(growth, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(growth.Grower, "_room", lambda _: {"allowed": 128})
    for rng in map(random.Random, range(200)):
        grower = growth.Grower(None, Pace(0.02, 0), template=0)
        while not grower.pace.limit:
            copies = grower.pace.copies
            clock.now += (mean := 0.02 * max(copies / capacity, 1))
            for lane in range(copies):
                grower.note(lane, pace_module.Lap(rng.expovariate(1 / mean), 1e-4), steps=1)
            if (wanted := grower.wanted()) > copies:
                grower.pace = msgspec.structs.replace(grower.pace, copies=wanted)
                grower._log_waits, grower._ready = {}, clock.now
        kept.append(grower.pace.copies)
    assert sum(least <= copies <= most for copies in kept) >= 190, collections.Counter(kept)


def test_a_wait_counts_on_a_system_that_counts_no_sleeps(monkeypatch):
    readings = iter([(0, 0, 0, 0), (1.0, 0.25, 0, 0)])
    monkeypatch.setattr(pace_module, "_reading", lambda: next(readings))
    monkeypatch.setattr(pace_module.sys, "platform", "darwin")
    assert pace_module.Clock().lap() == (0.75, 0.25)
