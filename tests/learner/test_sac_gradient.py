import contextlib

import naive
import numpy as np
import pytest
from msgspec.structs import replace
from scipy import special, stats

from yimpala.kernels.randomness import named_stream
from yimpala.learner.algorithms import sac
from yimpala.learner.losses import Context
from yimpala.learner.optimiser import Adam, first_moments
from yimpala.learner.returns import Estimates, Trace
from yimpala.learner.settings import Settings
from yimpala.learner.update.updater import Updater
from yimpala.policy.backends import backend_for
from yimpala.policy.network import Network
from yimpala.policy.weights import Weights
from yimpala.replay.columns import CUT, TERMINATED

ROWS, PARTS = 450, 2
# Without momentum or clipping, Adam's first moment is the mean gradient.
STILL = {"lr": 0.0, "momentum": 0.0, "max_grad_norm": 1e9, "minibatches": 1}
SETTINGS = Settings(algo="sac", entropy_cost=0.3, gamma=0.9, tau=0.25).model_copy(update=STILL)


def update(net, params, averaged, steps):
    weights = Weights(0, params, np.array([[0], [1], [np.inf]]).repeat(3, 1), 0.5)
    batch = Trace.of(SETTINGS, 0.5), steps.for_kernels(), Estimates.blank(ROWS)
    policy = np.zeros(len(steps.final_obs), int), np.zeros(0, int), PARTS, params[:0]
    context = Context(SETTINGS.for_kernels(), *batch, *policy)
    adam = Adam.of(SETTINGS, params, first_moments(averaged, averaged=True), 0, 0)
    given = SETTINGS, steps, context, weights, adam, named_stream(0, 0)
    with contextlib.closing(Updater(net, lambda: backend_for(net), 2)) as updater:
        assert updater.run(sac.ALGORITHM.stages, *given, lambda: False)
    return adam.moments[0] * ROWS, adam.moments[2]


@pytest.mark.parametrize(
    ("hidden", "activation"), [((6, 5), "tanh"), ((70, 41), "relu"), ((270, 260), "tanh")]
)
def test_each_loss_matches_finite_differences(hidden, activation):
    rng, net = np.random.default_rng(0), Network(3, hidden, PARTS, activation, "twin", 0)
    params, averaged = rng.normal(0, max(hidden) ** -0.5, (2, net.size)).astype("f")
    ends = rng.choice(np.uint8([CUT, TERMINATED]), ROWS)
    following = rng.normal(size=(ROWS, 3)).astype("f")
    steps = naive.random_steps(rng, ROWS, 3, (), PARTS)
    steps = replace(steps, ends=ends, final_obs=following[ends == CUT])
    grad, followed = update(net, params, averaged, steps)
    np.testing.assert_allclose(followed, 0.75 * averaged + 0.25 * params, atol=1e-6)

    noise = np.random.default_rng(named_stream(0, 0)).standard_normal((2, PARTS, ROWS), "f")
    bounds = np.cumsum([0, net.actor.size, net.twin.size, net.twin.size, 1])
    temperature = 0.3 * np.exp(float(params[-1]))

    def draw(actor, obs, noise):
        mean, spread = np.split(naive.outputs(net.actor, actor, obs), 2, axis=1)
        std = np.exp(-5 + 7 * special.expit(spread + 0.8))
        u = mean + std * noise.T
        return np.tanh(u), (stats.norm(mean, std).logpdf(u) + 2 * np.log(np.cosh(u))).sum(1)

    def values(params, obs, actions):
        inputs = np.hstack([obs, actions])
        return np.hstack([naive.outputs(net.twin, params[at:], inputs) for at in bounds[1:3]]).T

    actions, log_probs = draw(params, following, noise[0])
    soft = values(averaged, following, actions).min(0) - temperature * log_probs
    targets = 0.5 * steps.rewards + 0.9 * soft * (ends == CUT)

    def actor_loss(moved):
        actions, log_probs = draw(moved, steps.obs, noise[1])
        return (temperature * log_probs - values(params, steps.obs, actions).min(0)).sum()

    def critic_loss(moved):
        return 0.5 * ((values(moved, steps.obs, steps.actions) - targets) ** 2).sum()

    def temperature_loss(moved):
        return -moved[-1] * (draw(params, steps.obs, noise[1])[1] - PARTS).sum()

    losses = actor_loss, critic_loss, critic_loss, temperature_loss
    for loss, start, stop in zip(losses, bounds, bounds[1:], strict=False):
        for index in [*rng.permutation(range(start, stop))[:15], stop - 1]:
            nudge = 1e-6 * (np.arange(net.size) == index)
            slope = (loss(params + nudge) - loss(params - nudge)) / 2e-6
            assert grad[index] == pytest.approx(slope, rel=2e-3, abs=2e-3), loss.__name__
