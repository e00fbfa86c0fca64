import collections
import contextlib

import naive
import numpy as np
import pytest
from feature_envs import random_actions
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from updates import STILL, SUMS, context_of, state_after

from yimpala.kernels.randomness import named_stream, shuffle
from yimpala.learner.algorithms import cloning, impala, ppo, reinforce
from yimpala.learner.losses import stages
from yimpala.learner.losses.actor_critic import compute_targets
from yimpala.learner.losses.returns import Estimates, Trace, vtrace
from yimpala.learner.settings import Settings
from yimpala.learner.update.optimiser import (
    CHUNK,
    NORM,
    SAMPLES,
    SHARDS,
    STEPS,
    Adam,
    gather,
    learning_rate,
    prepare,
    step,
)
from yimpala.learner.update.shards import split
from yimpala.learner.update.updater import Updater
from yimpala.policy.layers.sequential import dense_layers
from yimpala.policy.model import Model
from yimpala.policy.network import Blueprint
from yimpala.policy.parts.base import Place
from yimpala.policy.spaces import action_layout
from yimpala.policy.weights import PolicyWeights
from yimpala.replay.columns import CUT, GOES_ON, TERMINATED

TRACE = Trace(gamma=0.9, lam=0.8, rho_clip=1.3, trace_clip=0.9, corrected=True, reward_scale=0.5)


SETTINGS = Settings(rho_floor=0.6, ppo_clip=0.2, entropy_cost=0.05, value_cost=0.7)


def setting(
    hidden=(6, 5),
    activation="tanh",
    critic="shared",
    groups=(3, 2),
    n=450,
    masked=False,
    units=0,
    stds=0,
):
    rng = np.random.default_rng(1)
    stds = stds if groups else stds or 2
    net = naive.network(3, hidden, sum(groups) + stds, activation, critic, stds, units)
    params = rng.normal(0, 1 / np.sqrt(max(hidden, default=4)), net.size).astype("f")
    weights = PolicyWeights(0, params, np.array([[0], [1], [np.inf]]).repeat(3, 1), 1.0)
    steps = naive.random_steps(rng, n, 3, groups, stds, masked, units)
    context = context_of(net, params, steps, SETTINGS, TRACE, groups)  # whole, for the oracles
    context.estimates.bootstraps[:] = rng.normal(size=n) * (steps.ends == CUT)
    return net, weights, context


def batch_of(context):
    return context.steps, context._replace(steps=context.steps.for_kernels())


def run(net, weights, context, program, threads=2, settings=SETTINGS, place=None):
    """An update in place. Returns the optimiser."""
    moments = np.zeros((2, net.size), "f")
    adam, stream = Adam.of(settings, weights.params, moments, 0, 0), named_stream(0, 0)
    with contextlib.closing(Updater(Model(net, place), threads, SUMS)) as updater:
        assert updater.run(
            program, settings, *batch_of(context), weights.scaling, adam, stream, lambda: False
        )
    return adam


def gradient(net, weights, context, loss, shuffle=False, **options):
    """Of the summed loss: without momentum or clipping, Adam's first moment is its mean."""
    program = [stages.descend(loss, shuffle=shuffle)]
    adam = run(
        net, weights, context, program, settings=SETTINGS.model_copy(update=STILL), **options
    )
    return adam.moments[0] * len(context.steps.ends)


def mixed(seed):
    """The heads of a random nesting of actions."""
    layout = action_layout(random_actions(np.random.default_rng(seed)))
    masked = seed % 2 and len(layout.groups) > 0
    return {"groups": tuple(layout.groups), "stds": layout.stds, "masked": masked}


@pytest.mark.parametrize("algo", [impala, reinforce, ppo, cloning])
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"activation": "relu", "critic": "separate"},
        {"hidden": (7,)},
        {"units": 7},
        {"units": 18, "masked": True, "critic": "separate", "hidden": ()},
        {"units": 4, "groups": (), "critic": "separate", "activation": "relu"},
        {"masked": True, "groups": (5, 3)},
        {"hidden": (70, 41), "activation": "relu"},  # transposed, with edges
        {"groups": (), "critic": "separate"},
        {"hidden": ()},
        {"hidden": (270, 260)},  # through BLAS
        *map(mixed, range(6)),
        {"units": 5, "stds": 3, "masked": True},
    ],
)
def test_gradient_matches_finite_differences(shape, algo):
    net, weights, context = setting(**shape | ({"critic": "none"} if algo is reinforce else {}))
    rng, steps, estimates = np.random.default_rng(2), context.steps, context.estimates
    estimates.advantages[:] = rng.normal(size=450)  # used as they are where there is no critic
    if algo in (ppo, cloning):
        run(net, weights, context, [stages.forward(compute_targets)])
        estimates.reference[:] += rng.normal(0, 0.3, 450)
        grad = gradient(net, weights, context, algo.loss, shuffle=True)
    else:
        grad = gradient(net, weights, context, algo.loss)

    rhos, advantages = estimates.rhos, estimates.advantages
    weight = 1 if algo is cloning else rhos * advantages * ((advantages > 0) | (rhos >= 0.6))

    def objective(params):
        plain, params, obs = naive.without_memory(net, params, steps)
        log_prob, entropy = naive.log_prob_and_entropy(
            plain, context.groups, params, obs, steps.actions, steps.masks
        )
        ratio = np.exp(log_prob - estimates.reference)
        clipped = np.minimum(ratio * weight, ratio.clip(0.8, 1.2) * weight)
        total = -(clipped if algo is ppo else weight * log_prob) - 0.05 * entropy
        if net.has_value:
            values = naive.outputs(plain, params, obs)[:, -1]
            total += 0.7 * 0.5 * (values - estimates.targets) ** 2
        return total.sum()

    for index in [*rng.permutation(net.size)[:40], net.size - 1]:
        nudge = 1e-7 * (np.arange(net.size) == index)
        slope = (objective(weights.params + nudge) - objective(weights.params - nudge)) / 2e-7
        assert grad[index] == pytest.approx(
            slope, rel=1e-4 if net.state_size else 2e-3, abs=1e-4 if net.state_size else 2e-3
        )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-5), ("bfloat16", 5e-2)])
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"activation": "relu", "critic": "separate", "groups": ()},
        {"critic": "none"},
        {"units": 5},
    ],
)
def test_pytorch_gives_the_kernels_gradient(shape, precision, error, device, monkeypatch):
    if not pytest.importorskip("torch").cuda.is_available() and device == "cuda":
        pytest.skip("needs a GPU")
    from yimpala.policy.parts.pytorch import backend as pytorch

    monkeypatch.setitem(pytorch._CHUNK_NUMBERS, device, 3000)  # several, with stretches across them
    grads = []
    for backend in ({}, {"place": Place(device, precision)}):
        net, weights, context = setting(**shape)
        weights.scaling[:] = [[0.1], [0.7], [1.5]]
        context.estimates.advantages[:] = context.steps.rewards
        context = context._replace(settings=context.settings._replace(rho_floor=0.0))
        loss = impala.loss if net.has_value else reinforce.loss
        grads.append(gradient(net, weights, context, loss, **backend))
    assert np.linalg.norm(grads[0] - grads[1]) < error * np.linalg.norm(grads[0])


def test_vtrace_matches_the_papers_sum_across_tiles_and_shards():
    net, weights, context = setting(hidden=(270, 260), n=2000)
    steps, estimates, params = context.steps, context.estimates, weights.params
    assert {GOES_ON, TERMINATED, CUT} == set(steps.ends)
    run(net, weights, context, [stages.forward(compute_targets)])

    log_prob, _ = naive.log_prob_and_entropy(net, (3, 2), params, steps.obs, steps.actions)
    ratios, values = np.exp(log_prob - steps.log_probs), naive.outputs(net, params, steps.obs)
    assert ratios.min() < TRACE.trace_clip < TRACE.rho_clip < ratios.max()
    targets, advantages = naive.vtrace(
        TRACE, ratios, steps.rewards, values[:, -1], steps.ends, estimates.bootstraps
    )
    np.testing.assert_allclose(estimates.targets, targets, atol=1e-4)
    np.testing.assert_allclose(estimates.advantages, advantages, atol=1e-4)
    np.testing.assert_allclose(estimates.rhos, ratios.clip(max=1.3), atol=1e-4)


def test_without_a_critic_the_scan_gives_monte_carlo_returns():
    steps = naive.random_steps(np.random.default_rng(0), 5)
    estimates = Estimates.blank(steps.rewards)
    steps.rewards[:], steps.ends[:] = [1, 2, 4, 8, 16], [GOES_ON, GOES_ON, TERMINATED, GOES_ON, CUT]
    vtrace(Trace(0.5, 1.0, 1.0, 1.0, False, 1.0), steps.for_kernels(), estimates, 0, 5)
    assert estimates.advantages.tolist() == [3, 4, 4, 16, 16]


@pytest.mark.parametrize("critic", ["shared", "separate"])
def test_a_second_value_learns_the_return_of_its_own_rewards(critic, monkeypatch):
    monkeypatch.setattr(impala.Impala, "values", ("value", "effort"))
    monkeypatch.setattr(impala.Impala, "further_rewards", lambda _, steps: [steps.obs[:, 0] ** 2])
    known = spaces.Box(-9, 9, (3,)), spaces.Discrete(2)
    settings, rng = Settings(critic=critic, correction="none"), np.random.default_rng(0)
    blueprint = Blueprint(3, action_layout(known[1]), dense_layers((6,), "tanh"))
    net, steps = impala.Impala(settings).network(blueprint), naive.random_steps(rng, 450)
    params = rng.normal(0, 0.4, net.size).astype("f")
    grad = state_after(settings, net, known, params, steps).adam[0] * 450

    output, bootstraps = net.output_of("effort"), np.zeros(450)
    values = naive.outputs(net, params, steps.obs)[:, output]
    bootstraps[steps.ends == CUT] = naive.outputs(net, params, steps.final_obs)[:, output]
    trace, efforts = Trace.of(settings, 1.0), steps.obs[:, 0] ** 2
    targets, _ = naive.vtrace(trace, np.ones(450), efforts, values, steps.ends, bootstraps)
    # The last parameter is that output's bias.
    assert grad[-1] == pytest.approx(settings.value_cost * (values - targets).sum(), rel=1e-4)


def test_the_parts_of_a_loss_do_without_a_critic():
    net, weights, context = setting(critic="none")
    assert np.isfinite(gradient(net, weights, context, impala.loss)).all()
    assert not context.estimates.values.any()


def test_the_gradient_does_not_depend_on_the_number_of_threads():
    given = setting(hidden=(64, 64), n=20_000)
    np.testing.assert_array_equal(*(gradient(*given, impala.loss, threads=n) for n in (1, 5)))


def test_the_final_observations_are_valued_into_their_rows():
    net, weights, context = setting(n=9000)
    run(net, weights, context, [stages.bootstrap])
    values = naive.outputs(net, weights.params, context.steps.final_obs)[:, -1]
    np.testing.assert_allclose(
        context.estimates.bootstraps[context.steps.ends == CUT], values, atol=1e-5
    )


def test_a_final_observation_is_valued_from_the_state_that_led_to_it():
    net, weights, context = setting(n=3000, units=6)
    run(net, weights, context, [stages.bootstrap])
    steps = context.steps
    outputs, _ = naive.gru_step(net, weights.params, steps.final_obs, steps.final_states)
    found = context.estimates.bootstraps[steps.ends == CUT]
    np.testing.assert_allclose(found, outputs[:, -1], atol=1e-5)


def test_shuffled_minibatches_keep_long_stretches_whole():
    net, weights, context = setting(n=2000, units=6)
    steps = context.steps
    steps.ends[100:900] = GOES_ON  # longer than a tile, a shard and a minibatch
    context = context._replace(cuts=np.zeros(np.sum(steps.ends == CUT), int))
    still = SETTINGS.model_copy(update={"lr": 0.0, "minibatches": 7, "epochs": 3})
    program = [stages.descend(reinforce.loss, shuffle=True)]  # it keeps its log-probabilities
    adam = run(net, weights, context, program, settings=still)
    plain, params, obs = naive.without_memory(
        net, weights.params, replace(steps, states=steps.states[: np.count_nonzero(steps.ends)])
    )
    expected, _ = naive.log_prob_and_entropy(plain, (3, 2), params, obs, steps.actions)
    np.testing.assert_allclose(context.estimates.reference, expected, atol=1e-4)
    assert adam.state[SAMPLES] == 3 * 2000


def test_advantages_are_standardised():
    net, weights, context = setting()
    raw = context.estimates.advantages[:] = 1000 + context.steps.rewards
    run(net, weights, context, [stages.standardise_advantages])
    np.testing.assert_allclose(
        context.estimates.advantages, (raw - raw.mean()) / raw.std(), atol=1e-3
    )


@given(
    st.lists(st.sampled_from([GOES_ON] * 4 + [CUT]), max_size=60), st.integers(1, 70), st.booleans()
)
def test_parts_cover_all_rows_once_and_keep_stretches_whole(marks, count, whole):
    ends, bounds = np.uint8([CUT, *marks, TERMINATED]), np.zeros(count + 1, int)
    bounds = bounds[: split(1, len(ends), count, 1, ends if whole else ends[:0], bounds) + 1]
    sizes = np.diff(bounds)
    assert (bounds[0], bounds[-1], sizes.min() > 0) == (1, len(ends), True)
    assert (
        ends[bounds - 1].all()
        if whole
        else (len(sizes), np.ptp(sizes) < 2) == (min(count, len(ends) - 1), True)
    )


def test_a_shuffle_gives_each_order_alike():
    values, stream = np.arange(3), named_stream(0, 0)
    orders = collections.Counter(shuffle(values, stream) or tuple(values) for _ in range(6000))
    assert list(orders.values()) == pytest.approx([1000] * 6, rel=0.1)


def test_adam_matches_the_paper():
    rng, size = np.random.default_rng(0), CHUNK + 50
    settings = Settings(lr=0.01, momentum=0.8, max_grad_norm=7)
    adam = Adam.of(settings, np.zeros(size, "f"), np.zeros((2, size), "f"), 0, 0)
    expected = mean = power = 0
    for number in range(1, 20):
        grads = rng.normal(0, 0.03 * number, (3, size)).astype("f")
        adam, g = adam._replace(grads=grads.copy()), grads.sum(0) / 4
        adam.state[SHARDS] = 3
        for chunk in range(2):
            gather(adam, chunk, 0)
        prepare(adam, 4)
        for chunk in range(2):
            step(adam, chunk, 0)
        assert adam.state[NORM] == pytest.approx(np.linalg.norm(g), rel=1e-5)
        g *= min(1, 7 / np.linalg.norm(g))
        mean, power = 0.8 * mean + 0.2 * g, 0.999 * power + 0.001 * g * g
        expected -= 0.01 * mean / (1 - 0.8**number) / (np.sqrt(power / (1 - 0.999**number)) + 1e-5)
    np.testing.assert_allclose(adam.params, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1]), ("linear", [1, 0.775, 0.1]), ("cosine", [1, 0.868, 0.1])],
)
def test_schedules(schedule, rates):
    settings = Settings(lr=1, lr_schedule=schedule, lr_horizon=100, lr_floor=0.1)
    assert [learning_rate(settings, n) for n in (0, 25, 900)] == pytest.approx(rates, abs=1e-3)


def test_a_long_update_goes_on_where_it_paused_and_lets_an_exception_through():
    def update(is_cancelled):
        net, weights, context = setting(hidden=(64, 64), n=2000)
        settings = SETTINGS.model_copy(update={"epochs": 600, "minibatches": 3})
        adam = Adam.of(settings, weights.params, np.zeros((2, net.size), "f"), 0, 0)
        program = [stages.forward(compute_targets), stages.descend(ppo.loss, shuffle=True)]
        with contextlib.closing(Updater(Model(net), 2, SUMS)) as updater:
            updater.run(
                program,
                settings,
                *batch_of(context),
                weights.scaling,
                adam,
                named_stream(0, 0),
                is_cancelled,
            )
        return adam.state[STEPS], weights.params.tobytes()

    pauses = []
    assert update(lambda: pauses.append(1) or False) == (1800, update(lambda: False)[1])
    assert pauses
    with pytest.raises(ZeroDivisionError):
        update(lambda: 1 / 0)
