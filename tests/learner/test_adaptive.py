"""The adaptive learner's loss and statistics, against finite differences and NumPy."""

import naive
import numpy as np
import pytest
from gymnasium import spaces
from msgspec.structs import replace
from scipy import special, stats
from updates import STILL, context_of, gradient_of

from yimpala.learner.adaptive import rescaling
from yimpala.learner.adaptive.delays import Delays
from yimpala.learner.adaptive.loss import Quantities, Tuning, loss
from yimpala.learner.adaptive.rare import RareRewards
from yimpala.learner.adaptive.scales import Scales
from yimpala.learner.losses.returns import Trace
from yimpala.learner.settings import Settings
from yimpala.policy.parts.base import unscaled
from yimpala.replay.columns import CUT, GOES_ON, TERMINATED

ROWS, GROUPS = 300, (4, 3)
TRACE = Trace(gamma=0.9, lam=0.8, rho_clip=1.0, trace_clip=1.0, corrected=True, reward_scale=1.0)
SETTINGS = Settings(entropy_cost=0, rho_floor=0, value_cost=0.7).model_copy(update=STILL)
BOUNDS = Quantities(*np.float32([[-0.3, -9], [0.3, 9], [0.1, 0]]))


def choices_loss(logits, masks, own, costs):
    """The entropy terms of one choice. `costs` keeps its weights, which count as constants."""
    logs, options = special.log_softmax(np.where(masks, logits, -np.inf), axis=1), masks.sum(1)
    entropy, floor = special.entr(np.exp(logs)).sum(1), own.entropy_floor * np.log(options) + 1e-9
    cost = costs.setdefault(logits.shape, own.entropy_cost + 0.5 * (1 - entropy / floor).clip(0))
    return logs, -cost * entropy - own.barrier * np.where(masks, logs, 0).sum(1) / options


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    net = replace(naive.network(3, (6,), 9, "tanh", "separate", stds=2), scalars=2)
    params, spans = rng.normal(0, 0.8, net.size).astype("f"), net.spans()
    params[spans["log_std"]] = -1, 0.5
    steps = naive.random_steps(rng, ROWS, 3, GROUPS, stds=2, masked=True)
    steps.log_probs[:] -= 4
    scales, later = rng.uniform(1, 2, ROWS).astype("f"), np.zeros((250, 9), "f")
    own = Tuning(scales, 0.5, 0.05, 0.8, 0.1, 0.2, 1.0, BOUNDS, later)
    context = context_of(net, params, steps.for_kernels(), SETTINGS, TRACE, GROUPS)
    grad = gradient_of(loss, net, params, unscaled(3), steps, context._replace(own=own))
    estimates, fixed = context.estimates, {}

    def objective(params):
        outputs = naive.outputs(net, params, steps.obs)
        log_std, gains = params[spans["log_std"]], np.exp(params[spans["scalars"]])
        means = BOUNDS.origin + gains * (outputs[:, 7:9] - BOUNDS.origin)
        log_prob = stats.norm(means, np.exp(log_std)).logpdf(steps.actions[:, 2:]).sum(1)
        total = 0.7 * 0.5 * (outputs[:, -1] - estimates.targets) ** 2
        for part, columns in enumerate((np.s_[:, :4], np.s_[:, 4:7])):
            logs, terms = choices_loss(outputs[columns], steps.masks[columns], own, fixed)
            log_prob += logs[np.arange(ROWS), steps.actions[:, part].astype(int)]
            total += terms
        within, std = means.clip(BOUNDS.low, BOUNDS.high), fixed.setdefault("std", np.exp(log_std))
        is_narrow = fixed.setdefault("narrow", std < own.widest * abs(within).clip(1))
        total += (0.05 * (means - within) ** 2 / std - 0.05 * is_narrow * log_std).sum(1)
        pull = (1 - estimates.rhos) / (1 + ((estimates.reference - steps.log_probs) / 3) ** 2)
        weights = estimates.rhos * estimates.advantages * own.scales + own.anchor * pull
        return (total - weights * log_prob).sum()

    objective(exact := params.astype(float))
    nudges = 1e-6 * np.eye(net.size)
    slopes = [(objective(exact + nudge) - objective(exact - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(grad, slopes, rtol=2e-3, atol=5e-3)

    values, expected = naive.outputs(net, exact, steps.obs)[:, -1], np.zeros(ROWS + 1)
    for row in reversed(range(ROWS)):
        goes_on = steps.ends[row] == GOES_ON
        rest = goes_on and values[row + 1] + own.lam * estimates.rhos[row + 1] * expected[row + 1]
        expected[row] = steps.rewards[row] + TRACE.gamma * rest - values[row]
    np.testing.assert_allclose(estimates.advantages, expected[:-1], atol=1e-4)
    # A softmax's gradient adds up to 0, and nothing comes after a stretch's last step.
    assert abs(later[:, :4].sum(1)).max() < 1e-5 < abs(later).max()
    assert abs(later[steps.ends[:250] != GOES_ON]).max() < 1e-5


@pytest.mark.parametrize("inputs", [1, 100])
@pytest.mark.parametrize(("effect", "weight"), [(0, 0), (0.3, 1)])
def test_later_effects_are_told_from_noise(inputs, effect, weight):
    rng, found = np.random.default_rng(0), Delays.none()
    for _ in range(20):
        seen = rng.normal(size=(1000, inputs))
        found = found.including(effect * seen[:, -1:] + rng.normal(size=(1000, 3)), seen, kept=0.9)
    assert found.weight == pytest.approx(weight, abs=0.05)


def test_a_first_layer_follows_a_new_scaling_without_a_change_of_its_outputs():
    rng, net = np.random.default_rng(0), naive.network(3, (5,), 2, "tanh", "separate")
    params, obs = rng.normal(size=net.size).astype("f"), rng.normal(size=(9, 3))
    old, new = np.array([[[0, 1, 2], [1, 2, 3], [9] * 3], [[5, 1, -2], [4, 2, 7], [9] * 3]], float)
    before = naive.outputs(net, params, (obs - old[0]) * old[1])
    for layer in rescaling.first_layers(net):
        rescaling.follow_scaling(layer, params, old, new)
    after = naive.outputs(net, params, (obs - new[0]) * new[1])
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_each_input_knows_the_size_of_its_code():
    space = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.MultiDiscrete([2, 3])])
    assert rescaling.code_sizes(space).tolist() == [1, 1, 2, 2, 3, 3, 3]


@pytest.mark.parametrize(("end", "level"), [(CUT, 10), (TERMINATED, 1)])
def test_each_seat_has_units_of_its_own(end, level):
    steps, seats = naive.random_steps(np.random.default_rng(0), 4000), np.arange(4000) % 2
    steps.ends[:] = end
    rewards = np.float32((100 + steps.rewards) * np.where(seats, 1000, 1))
    small, large = Scales.first(2).with_steps(steps, rewards, seats).units(gamma=0.9)
    assert (small.offset, large.offset) == pytest.approx((100 * level, 1e5 * level), rel=0.01)
    assert (small.scale, large.scale) == pytest.approx((1, 1000), rel=0.1)


def test_a_huge_reward_is_shared_among_the_steps_that_are_like_its_own():
    steps = naive.random_steps(np.random.default_rng(0), 4000)
    crashes = np.flatnonzero(steps.actions[:, 0] == 1)[:3]
    steps.rewards[:], steps.rewards[crashes] = 0, -1e6
    rare = RareRewards.none(steps).including(steps, 4000, far=256, seen=0, choices=1)
    rewards = rare.rewards_of(steps, far=256, limit=np.inf, choices=1)
    assert rewards.sum() == pytest.approx(-3e6, rel=1e-3)
    assert rewards[steps.actions[:, 0] == 1].sum() < -2.99e6
    assert rewards.min() > -1e4
