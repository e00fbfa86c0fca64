import os
import subprocess
import sys

import naive
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yimpala.kernels import elementary
from yimpala.kernels.randomness import new_stream, uniform
from yimpala.policy.heads import distributions
from yimpala.policy.heads.squashed import Squashed
from yimpala.policy.heads.stochastic import Stochastic
from yimpala.policy.layers.sequential import dense_layers
from yimpala.policy.model import Model
from yimpala.policy.network import Network
from yimpala.policy.parts.base import unscaled
from yimpala.policy.parts.gru import Gru
from yimpala.policy.parts.mlp import Mlp, MlpBackend
from yimpala.policy.parts.mlp_kernels import TILE
from yimpala.policy.weights import PolicyWeights, narrowing


def mlp(inputs, hidden, towers):
    return Mlp(inputs, dense_layers(hidden, "tanh"), towers)


@settings(max_examples=60)
@given(
    inputs=st.integers(1, 20),
    hidden=st.lists(st.sampled_from([1, 5, 64, 150]), max_size=3),
    heads=st.integers(1, 7),
    activation=st.sampled_from(["tanh", "relu"]),
    critic=st.sampled_from(["none", "shared", "separate"]),
    n=st.integers(1, 2 * TILE),
)
def test_forward_matches_numpy(inputs, hidden, heads, activation, critic, n):
    rng = np.random.default_rng(n)
    net = naive.network(inputs, tuple(hidden), heads, activation, critic, 0)
    params = rng.normal(0, 0.15, net.size).astype("f")
    obs, backend = rng.normal(size=(n, inputs)).astype("f"), MlpBackend(*net.parts)
    backend.compiled.tile.fill(np.nan)  # what lies beyond the samples must not leak in
    backend.bind(params, np.array([[1], [2], [3]], "f").repeat(inputs, 1))
    expected = naive.outputs(net, params, np.clip((obs - 1) * 2, -3, 3))
    np.testing.assert_allclose(backend.outputs(obs, None).T, expected, atol=5e-5)


@pytest.mark.parametrize(
    ("name", "x", "tolerance"),
    [
        ("exp", np.linspace(-80, 80, 20001), {"rtol": 5e-7}),
        ("log", np.geomspace(1, 1e6, 20001), {"atol": 5e-7, "rtol": 2e-7}),
    ],
)
def test_elementary_functions(name, x, tolerance):
    function, x = getattr(elementary, name), np.append(x, np.nan).astype("f")
    ours = numba.njit(lambda xs: np.array([function(v) for v in xs]))(x)
    np.testing.assert_allclose(ours, getattr(np, name)(x.astype(float)), **tolerance)


def test_tanh():
    x, backend = (
        np.append(np.linspace(-20, 20, 20001), np.nan),
        MlpBackend(mlp(1, (1,), (1,))),
    )
    backend.bind(np.float32([1, 0, 1, 0]), np.float32([[0], [1], [np.inf]]))
    np.testing.assert_allclose(
        backend.outputs(np.float32(x[:, None]), None)[0], np.tanh(np.float32(x)), atol=5e-7
    )


def draw(groups, log_std, heads, parts):
    stream, scratch = new_stream(np.random.default_rng(0)), distributions.new_scratch(TILE)
    groups, heads = np.array(groups, np.int64), np.array(heads, "f")[:, None].repeat(TILE, 1)
    distributions.log_softmax(groups, heads, TILE, scratch)
    actions = np.zeros((400 * TILE, parts), "f")
    for rows in np.arange(len(actions)).reshape(-1, TILE):
        distributions.sample(groups, np.array(log_std, "f"), heads, stream, actions, rows, scratch)
    return actions


def test_categorical_samples_follow_their_probabilities_independently():
    actions = draw([3, 2], [], np.log([0.2, 0.5, 0.3, 0.9, 0.1]) + 500, 2).astype(int)
    joint = np.bincount(2 * actions[:, 0] + actions[:, 1]) / len(actions)
    np.testing.assert_allclose(joint, np.outer([0.2, 0.5, 0.3], [0.9, 0.1]).ravel(), atol=0.006)


@pytest.mark.parametrize("barred", [[17], [0, 5, 16, 17]])
def test_an_option_with_no_chance_is_never_drawn(barred):
    @numba.njit
    def highest_draws(stream, count):
        """The states from which the stream's next number is within rounding of 1."""
        found = []
        while len(found) < count:
            state = stream[0]
            if uniform(stream) > 1 - 2e-7:
                found.append(state)
        return found

    rng, groups, action = np.random.default_rng(0), np.array([18]), np.zeros((1, 1), "f")
    scratch, none, drawn = distributions.new_scratch(1), np.zeros(0, "f"), set()
    for state in highest_draws(new_stream(rng), 40):
        heads = rng.normal(size=(18, 1)).astype("f")
        heads[barred] = -1e9
        distributions.log_softmax(groups, heads, 1, scratch)
        distributions.sample(groups, none, heads, np.uint64([state]), action, np.arange(1), scratch)
        drawn.add(action.item())
    assert drawn == {max(set(range(18)) - set(barred))}


def test_gaussian_samples_have_their_mean_and_covariance():
    actions = draw([], np.log([0.5, 2]), [1, -3], 2)
    np.testing.assert_allclose(actions.mean(0), [1, -3], atol=0.02)
    np.testing.assert_allclose(np.cov(actions.T), np.diag([0.25, 4]), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("features", "lanes"), [("", 4), ("+avx", 8), ("+avx512f", 16)])
def test_products_on_other_vectors(features, lanes, tmp_path):
    """Where the processor's own vectors are narrower, LLVM makes the wide ones of several."""
    script = f"""if 1:
        from unittest import mock
        import numpy as np
        with mock.patch("numba.core.codegen.get_host_cpu_features", lambda: "{features}"):
            from yimpala.kernels.simd import LANES, TANH
        from yimpala.kernels.products import WIDE, add_gradient, apply, padded, propagate
        rng, n = np.random.default_rng(0), padded(77)
        w, x, y = (rng.normal(0, 0.3, s).astype("f") for s in [(11, 87), (87, 96), (11, 96)])
        grad, sums, out, back = (np.zeros_like(a) for a in (w, w[:1, :11].copy(), y, x))
        add_gradient(y, x, n, grad, sums, np.zeros((n, WIDE), "f"))
        apply(w, sums[0], x, out, n, TANH)
        propagate(w, y, back, x, n, TANH)
        x, y = x[:, :n], y[:, :n]
        assert LANES == {lanes}
        assert np.allclose(grad, y @ x.T, atol=1e-4) and np.allclose(sums, y.sum(1), atol=1e-4)
        assert np.allclose(out[:, :n], np.tanh(w @ x + sums.T), atol=1e-4)
        assert np.allclose(back[:, :n], w.T @ y * (1 - x * x), atol=1e-4)
    """
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", script], env=env).returncode == 0


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [Gru(2)],
        [mlp(3, (), (5,))],
        [mlp(3, (), (7,)), Gru(2), mlp(2, (), (2,))],
        [mlp(3, (), (6,)), Gru(2), mlp(3, (), (2,))],
    ],
)
def test_parts_that_do_not_fit_are_refused(parts):
    with pytest.raises(ValueError, match="do not fit"):
        Network(tuple(parts), Stochastic(2))


@pytest.mark.parametrize(
    ("head", "critic"),
    [(Stochastic(2), (5, (1,))), (Squashed(2, False), (4, (1,))), (Squashed(2, False), (5, (2,)))],
)
def test_so_are_critics_that_do_not(head, critic):
    with pytest.raises(ValueError, match="do not fit"):
        Network((mlp(3, (), (2,)),), head, (mlp(critic[0], (), critic[1]),))


@pytest.mark.parametrize("units", [0, 4])
@pytest.mark.parametrize("critic", ["none", "shared", "separate"])
def test_actors_get_only_the_policy_and_compute_it_alike(critic, units):
    rng, whole = np.random.default_rng(0), naive.network(3, (5,), 2, "tanh", critic, 2, units)
    weights = PolicyWeights(0, rng.normal(size=whole.size).astype("f"), unscaled(3), 1.0)
    sent, obs, found = narrowing(whole, whole.policy_alone())(weights), np.ones((1, 3), "f"), []
    assert (len(sent.params) < whole.size) == (critic == "separate")
    for net, params in ((whole, weights.params), (whole.policy_alone(), sent.params)):
        (model := Model(net)).bind(params, weights.scaling)
        found.append([*model.outputs(obs, np.ones((1, units), "f"))[:2, 0], *params[-2:]])
    assert found[0] == found[1]
