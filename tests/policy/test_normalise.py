"""The running statistics, against NumPy on the values that ought to count."""

import numpy as np
import pytest
import scipy.signal

from yimpala.learner.normalisation.reward_scale import RewardScale
from yimpala.learner.normalisation.statistics import MEAN, VARIANCE, Statistics
from yimpala.policy.spaces.images import channel_of_each


def statistics(values, batch=512):
    found = Statistics.empty(1)
    for start in range(0, len(values), batch):
        found = found.including(values[start : start + batch, None], np.ones(1, bool))
    return found.table[MEAN, 0], found.table[VARIANCE, 0] ** 0.5


def draws(kind, size=40_960):
    rng = np.random.default_rng(0)
    return {
        "normal": rng.normal(5, 2, size),
        "far": rng.normal(1.7e9, 0.5, size),
        "binary": rng.integers(2, size=size) * 1.0,
        "sparse": (rng.random(size) < 0.02) * rng.uniform(100, 200, size),
        "two scales": rng.normal(size=size) * np.where(rng.random(size) < 0.3, 1, 1e-4),
        "clock": np.arange(size) * 1.0,
        "levels": np.repeat(rng.normal(size=size // 128), 128) + rng.normal(0, 1e-4, size),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["normal", "far", "binary", "sparse", "two scales", "clock", "levels"]
)
def test_ordinary_values_all_count(kind):
    values = draws(kind)
    assert statistics(values) == pytest.approx((values.mean(), values.std()), rel=1e-6)


@pytest.mark.parametrize("kind", ["normal", "far", "binary", "two scales"])
@pytest.mark.parametrize(
    "where", [0, 100, 30_000, np.s_[::100], np.s_[::5], np.s_[30_000:31_000]], ids=str
)
@pytest.mark.parametrize("batch", [32, 512])
def test_wild_values_do_not(kind, where, batch):
    values = draws(kind)
    spoiled = values.copy()
    spoiled[where] = -1e6
    mean, std = statistics(spoiled, batch)
    assert std == pytest.approx(values.std(), rel=0.1)
    assert mean == pytest.approx(values.mean(), abs=0.1 * values.std())


@pytest.mark.parametrize("batch", [32, 512])
@pytest.mark.parametrize("share", [0.01, 0.05])
def test_rare_events_of_many_sizes_count_and_two_codes_for_a_fault_do_not(share, batch):
    rng = np.random.default_rng(0)
    noise, rare = rng.normal(0, 1e-3, 40_960), rng.random(40_960) < share
    events = np.where(rare, rng.uniform(1, 5, len(rare)), noise)
    assert statistics(events, batch)[1] == pytest.approx(events.std(), rel=0.1)
    codes = np.where(rare, rng.choice([-9, 9], len(rare)), noise)
    assert statistics(codes, batch)[1] == pytest.approx(1e-3, rel=0.1)


@pytest.mark.parametrize(("factor", "shift"), [(1e4, 0), (1e-4, 0), (1, 1e6)])
def test_a_real_change_is_followed(factor, shift):
    values = draws("normal")
    values[10_240:] = (values[10_240:] - 5) * factor + 5 + shift
    mean, std = statistics(values)
    assert std == pytest.approx(2 * factor, rel=0.2)
    assert mean == pytest.approx(5 + shift, abs=0.1 * std)


def test_a_glitch_in_a_column_that_had_not_moved_yet_is_forgotten():
    values = draws("binary")
    values[:2048], values[7] = 0, 1e6
    assert statistics(values) == pytest.approx((0.5, 0.5), rel=0.05)


@pytest.mark.parametrize("shape", [(9, 8, 3), (3, 9, 8), (2, 9, 8, 3)])
def test_a_convolution_gets_one_scale_for_each_channel(shape):
    axis = shape.index(3) + 1
    images = np.random.default_rng(0).integers(50, size=(64, *shape), dtype=np.uint8)
    np.moveaxis(images, axis, 0)[1] *= 5
    chosen = np.ones(images[0].size, bool)
    found = Statistics.empty(len(chosen)).including(images.reshape(64, -1), chosen)
    scale = found.scaling(chosen, 0, channel_of_each(shape))[1].reshape(1, *shape)
    for channel, scales in zip(*(np.moveaxis(x, axis, 0) for x in (images, scale)), strict=True):
        np.testing.assert_allclose(scales, 1 / channel.std(), rtol=1e-6)


def scale_of(rewards, gamma=0.0, batch=1024):
    returns = np.float32(scipy.signal.lfilter([1], [1, -gamma], rewards))
    found = RewardScale.of(0, 0, 1)
    for start in range(0, len(rewards), batch):
        some = slice(start, start + batch)
        found = found.including(np.float32(rewards[some]), returns[some], gamma)
    return found, returns.std(dtype=float)


@pytest.mark.parametrize(("constant", "scale"), [(0, 1), (5, 2)])
def test_returns_that_never_vary_get_a_sane_scale(constant, scale):
    assert scale_of(np.full(9, constant))[0].factor == pytest.approx(scale)


@pytest.mark.parametrize("where", [0, 30_000, np.s_[10:900:30]], ids=str)
@pytest.mark.parametrize(("gamma", "batch", "tolerance"), [(0, 1024, 1.01), (0.99, 32, 12)])
def test_a_wild_reward_is_left_out_of_the_scale(where, gamma, batch, tolerance):
    rewards = draws("binary") - 0.5
    clean, _ = scale_of(rewards, gamma, batch)
    rewards[where] = -1e9
    found, _ = scale_of(rewards, gamma, batch)
    assert 1 / tolerance < found.factor / clean.factor < 1.01
    assert 128 <= found.limit <= 512


@pytest.mark.parametrize(("size", "every"), [(100, 20_000), (1e3, 200), (1e6, 5000)])
def test_rare_large_rewards_count_in_full(size, every):
    rewards = draws("binary")
    rewards[every - 1 :: every] = size
    found, spread = scale_of(rewards)
    assert (1 / found.factor, found.limit) == (pytest.approx(spread), np.inf)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_rewards_that_change_their_scale_are_followed(factor):
    rewards = draws("binary")
    rewards[10_240:] *= factor
    assert 1 / scale_of(rewards)[0].factor == pytest.approx(0.5 * factor, rel=0.1)


def test_a_crash_that_has_come_twice_counts_however_long_it_stays_away():
    rewards = draws("binary", 400_000)
    rewards[[50, 5000]] = -1e6
    assert scale_of(rewards)[0].limit == np.inf


def test_recent_values_can_count_for_more():
    values, found = draws("clock"), Statistics.empty(1)
    for batch in values.reshape(-1, 64, 1):
        found = found.including(batch, np.ones(1, bool), recency=4)
    assert found.table[MEAN, 0] == pytest.approx(np.average(values, weights=values**4), rel=1e-3)
