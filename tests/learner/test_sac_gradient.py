import naive
import numpy as np
import pytest
from gymnasium import spaces
from msgspec.structs import replace
from scipy import special, stats
from updates import state_after

from yimpala.kernels.randomness import named_stream
from yimpala.learner.algorithm import algorithm_of
from yimpala.learner.settings import Settings
from yimpala.policy.layers.activation import Activation
from yimpala.policy.layers.layer_norm import LayerNorm, normalised
from yimpala.policy.layers.linear import Linear
from yimpala.policy.layers.residual import Residual
from yimpala.policy.layers.sequential import Sequential, dense_layers
from yimpala.policy.network import Blueprint
from yimpala.policy.spaces import action_layout
from yimpala.replay.columns import CUT, TERMINATED

ROWS, PARTS = 450, 2
SPACES = spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (PARTS,))
SETTINGS = Settings(algo="sac", entropy_cost=0.3, gamma=0.9, tau=0.25, n_step=3, layer_norm=False)


@pytest.mark.parametrize(
    "hidden",
    [
        dense_layers((6, 5), "tanh"),
        dense_layers((70, 41), "relu"),
        normalised(dense_layers((20, 9), "relu")),
        dense_layers((270, 260), "tanh"),
        Sequential(
            (LayerNorm(), Linear(8), Residual((LayerNorm(), Activation("tanh"), Linear(8))))
        ),
    ],
)
def test_each_loss_matches_finite_differences(hidden):
    blueprint = Blueprint(3, action_layout(SPACES[1]), hidden)
    rng, net = np.random.default_rng(0), algorithm_of(SETTINGS).network(blueprint)
    params, averaged = rng.normal(0, hidden.width(5) ** -0.5, (2, net.size)).astype("f")
    ends = rng.choice(np.uint8([CUT, TERMINATED]), ROWS)
    following = rng.normal(size=(ROWS, 3)).astype("f")
    steps = naive.random_steps(rng, ROWS, 3, (), PARTS)
    steps = replace(steps, ends=ends, final_obs=following[ends == CUT])
    critics, lengths = averaged[net.spans()["critics"]], rng.integers(1, 4, ROWS)
    state = state_after(SETTINGS, net, SPACES, params, steps, lengths, critics=critics)
    grad, followed = state.adam[0] * ROWS, state.targets["critics"]
    np.testing.assert_allclose(
        followed, (0.75 * averaged + 0.25 * params)[net.spans()["critics"]], atol=1e-6
    )

    noise = np.random.default_rng(named_stream(0, 0)).standard_normal((2, PARTS, ROWS), "f")
    bounds = [*net.offsets(), net.size]
    temperature = 0.3 * np.exp(float(params[-1]))

    def draw(actor, obs, noise):
        mean, spread = np.split(naive.outputs(net, actor, obs), 2, axis=1)
        std = np.exp(-5 + 7 * special.expit(spread + 0.8))
        u = mean + std * noise.T
        return np.tanh(u), (stats.norm(mean, std).logpdf(u) + 2 * np.log(np.cosh(u))).sum(1)

    def values(params, obs, actions):
        inputs = np.hstack([obs, actions])
        return np.hstack(
            [naive.outputs(net.critics[0], params[at:], inputs) for at in bounds[1:3]]
        ).T

    actions, log_probs = draw(params, following, noise[0])
    soft = values(averaged, following, actions).min(0) - temperature * log_probs
    targets = 0.5 * steps.rewards + 0.9**lengths * soft * (ends == CUT)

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
