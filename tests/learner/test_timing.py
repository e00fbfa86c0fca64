"""Publishing during an update, and asking for a batch just in time."""

import contextlib
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from msgspec.structs import replace

from yimpala.learner import timing
from yimpala.learner.staleness import Staleness, count_batch
from yimpala.learner.timing import Midway
from yimpala.replay.buffer import Versioned
from yimpala.replay.sources import Batch
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.running.learning import new_learner

STEPS = naive.random_steps(np.random.default_rng(0), 400, 3, (), 1)


@pytest.mark.parametrize(("rollout", "delay"), [(0.25, 0.75), (0.6, 0.4), (0.9, None), (1.5, None)])
def test_a_rollout_comes_to_end_with_the_update_unless_it_is_long(monkeypatch, rollout, delay):
    now, clock = 0.0, timing.Timing()
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: now))
    for _ in range(40):
        began, due = now, clock.begin_update()
        now += 1
        clock.end_update()
        clock.note_batch(whole_at := (due / 1e9 if due else began) + rollout, rollout)
        now = max(now, whole_at)
    assert (due and due / 1e9 - began) == pytest.approx(delay, abs=1e-6)


def test_actors_that_are_slow_but_many_run_freely(monkeypatch):
    clock, times = timing.Timing(), iter([0, 1, 1])
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: next(times)))
    clock.begin_update()
    clock.end_update()
    clock.note_batch(whole_at=0, rollout_seconds=8)
    assert clock.begin_update() is None


def test_a_version_that_went_out_early_counts_as_staler_by_what_it_lacked():
    batch = Batch([Versioned(5, STEPS), Versioned(4, STEPS)], unfinished={5: 0.25})
    count_batch(batch, 5, fresh := Staleness(), Staleness())
    assert (fresh.mean, fresh.max, fresh.counts) == (0.625, 1, {1: 800})


@pytest.mark.parametrize("adaptive", [False, True])
def test_the_weights_midway_are_those_of_the_steps_so_far_and_change_nothing(adaptive):
    options = {"adaptive": adaptive, "minibatches": 1, "replay_share": 0, "normalize_obs": False}
    steps, seen = replace(STEPS, ends=np.ones(400, np.uint8), final_obs=STEPS.obs[:0]), []

    def params_after(epochs, midway=None):
        plan = resolve("Pendulum-v1", options | {"epochs": epochs})
        with contextlib.closing(new_learner(plan, None)) as learner:
            assert learner.update(Batch([Versioned(0, steps)]), bool, midway)
            return learner.state.weights.policies[0].params

    whole = params_after(4, Midway(0, lambda *given: seen.append(given)))
    [(weights, unfinished)] = seen
    assert (weights.version, unfinished) == (1, 0.75)
    np.testing.assert_array_equal(weights.policies[0].params, params_after(1))
    never = Midway(2**62, lambda *given: seen.append(given))
    np.testing.assert_array_equal(whole, params_after(4, never))
    np.testing.assert_array_equal(whole, seen[1][0].policies[0].params)
    assert seen[1][1] == 0
