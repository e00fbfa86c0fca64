"""The default learner, on tasks whose units, offsets, ranges and odds are awkward."""

import functools
import sys

import numpy as np
import pytest
import unit_envs
from helpers import LITTLE_REPLAY, ROOT
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import yimpala

pytestmark = pytest.mark.slow
EXACTLY = {"mode": "sync", "actors": 1, "progress": False}
POWERS = st.integers(-6, 6).map(lambda power: 10.0**power)
SHIFTS = st.sampled_from([-1e4, -30.0, 0.0, 100.0, 1e4])


def skill(env, out, steps=8000, **arguments):
    """The mean skill of a trained policy's likeliest actions. The best is 1."""
    run = yimpala.train(functools.partial(env, **arguments), steps=steps, out=out, **EXACTLY)
    policy, made, skills = yimpala.load(run), env(**arguments), []
    obs, _ = made.reset(seed=0)
    for _ in range(1000):
        obs, *_, info = made.step(policy.act(obs))
        skills.append(info["skill"])
    return np.mean(skills)


@settings(max_examples=4, phases=[Phase.explicit, Phase.generate])
@given(POWERS, SHIFTS, POWERS, SHIFTS)
@example(1.0, 0.0, 1.0, 0.0)
def test_units_and_offsets_leave_the_score_alone(
    tmp_path_factory, obs_scale, obs_shift, scale, shift
):
    units = {"obs_scale": obs_scale, "obs_shift": obs_shift, "scale": scale, "shift": shift}
    assert skill(unit_envs.Bandit, tmp_path_factory.mktemp("run"), **units) > 0.95


@pytest.mark.parametrize(
    ("low", "high", "middle", "reach"),
    [(0, np.inf, 300, 100), (-np.inf, 5, -40, 20), (-1e5, 1e5, 0, 1), (-np.inf, np.inf, 0, 0.01)],
)
def test_a_quantity_of_any_range_is_learnt(tmp_path, low, high, middle, reach):
    arguments = {"low": low, "high": high, "middle": middle, "reach": reach}
    assert skill(unit_envs.Dose, tmp_path, 100_000, **arguments) > 0.9


def test_a_mean_comes_back_from_a_bound(tmp_path):
    assert skill(unit_envs.Throttle, tmp_path, 30_000) > 0.95  # always at the bound gives 0.85


@pytest.mark.parametrize("delay", [1, 6])
def test_an_effect_that_is_late_and_unseen_is_learnt(tmp_path, delay):
    assert skill(unit_envs.Investment, tmp_path, 20_000, delay=delay) > 0.9


def test_the_order_of_a_large_choice_is_learnt(tmp_path):
    assert skill(unit_envs.Count, tmp_path, 60_000) > 0.9


@pytest.mark.parametrize(("crash", "action"), [(1e5, 0), (1000, 1)])
def test_a_rare_crash_is_avoided_if_that_pays(train, crash, action):
    env = functools.partial(unit_envs.Shortcut, odds=10_000, crash=crash)
    run = train(env, steps=300_000, **LITTLE_REPLAY, **EXACTLY)
    for best in (False, True):
        assert set(yimpala.load(run, best=best).act_many(np.linspace([-1], [1]))) == {action}


def test_a_short_run_from_a_fine_policy_keeps_it(train):
    env = functools.partial(unit_envs.Dose, low=0, high=100, middle=40, reach=20)
    first = train(env, steps=30_000, **EXACTLY)
    runs = first, train(env, init=first, steps=5000, **EXACTLY)
    assert min(yimpala.evaluate(run, env)["mean_return"] for run in runs) > 9.9


def test_a_goal_is_found_while_all_rewards_are_alike(train):
    runs = (train("Acrobot-v1", steps=40_000, seed=seed, **EXACTLY) for seed in (3, 4))
    assert min(run.summary["mean_return"] for run in runs) > -200


def test_a_value_is_in_the_tasks_own_units(train):
    run = train(lambda: unit_envs.Bandit(scale=1000, shift=50), gamma=1, steps=8000, **EXACTLY)
    # The round is not shown, so on average 5.5 are left.
    assert yimpala.load(run).value([0.0]) == pytest.approx(5.5 * 51_000, rel=0.15)


def test_it_beats_the_rule_on_lost_sales(train, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    run = train("problems:LostSales", steps=100_000, **EXACTLY)
    found = yimpala.evaluate(run, baseline="problems:base_stock", episodes=50)
    del sys.modules["problems"]
    assert found["baseline"]["difference"] > 0.2 * 200  # of about 5.2 a day


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (unit_envs.Quitting, "has learnt to end its episodes early"),
        (unit_envs.Alternating, "Warning: its likeliest actions"),
        (unit_envs.Bandit, None),
    ],
)
def test_a_run_ends_with_a_line_if_it_has_gone_wrong(train, capfd, env, words):
    train(env, steps=10_000, epochs=1, **EXACTLY | {"progress": True})
    lines = [line for line in capfd.readouterr().err.splitlines() if line.startswith("Warning")]
    assert [words in line for line in lines] == ([True] if words else [])
