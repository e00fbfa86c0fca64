"""Sizes that follow from what a step costs."""

import pytest
import waiting_envs

from yimpala.actors.envs.pace import Pace
from yimpala.experiments.benches.kinds import modes
from yimpala.experiments.running import paces
from yimpala.experiments.running.request import Request
from yimpala.trainer.planning.resolving import resolve


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        (waiting_envs.Walk, {}, {"actors": 1, "envs_per_actor": 1, "batch_size": 4096}),
        (waiting_envs.Walk, {"actors": 16}, {"actors": 16, "envs_per_actor": 1, "overlap": True}),
        (waiting_envs.Walk, {"actors": 1, "envs_per_actor": 1}, {"overlap": False}),
        (waiting_envs.Dial, {"steps": 8000}, {"algo": "impala", "lr_horizon": 8000}),
        (
            "CartPole-v1",
            {"wrappers": "waiting_envs:Delayed"},
            {"batch_size": 6656, "overlap": True},
        ),
    ],
)
def test_sizes_follow_the_pace(env, given, expected):
    config = dict(resolve(env, given).at_pace(Pace(0.01, 1e-4)).config)
    assert {name: config[name] for name in expected} == expected


@pytest.mark.parametrize("given", [{"mode": "sync"}, {"overlap": False}])
def test_sizes_that_need_no_pace_are_final(given):
    plan = resolve(waiting_envs.Walk, given)
    assert (plan.sizer, plan.config.overlap) == (None, False)


@pytest.mark.parametrize(("computing", "steps"), [(0.02, 6000), (0.002, 60_000)])
def test_a_minute_of_slow_steps_replays_as_much_as_so_many_steps_would(computing, steps):
    timed = resolve(waiting_envs.Walk, {"seconds": 60, "actors": 2}).at_pace(Pace(0, computing))
    counted = resolve(waiting_envs.Walk, {"steps": steps})
    assert timed.config.replay_share == pytest.approx(counted.config.replay_share, abs=0.02)


def test_the_three_modes_are_sized_once_and_alike(monkeypatch):
    pilots = []
    monkeypatch.setattr(
        paces, "pilot", lambda plan: pilots.append(plan) or Pace(0.01, 0, 9, "steps")
    )
    request = Request(waiting_envs.Walk, {"steps": 9000}, None, None, "")
    request.paces.may_step = True
    configs = [dict(plan.config) | {"mode": ""} for plan in modes(request).variants.values()]
    assert (len(pilots), configs[0]["envs_per_actor"], configs) == (1, 9, [configs[0]] * 3)
