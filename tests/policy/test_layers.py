"""The contract of a layer. Each file in policy/layers/ is put through it unasked."""

import naive
import numpy as np
import pytest
from gymnasium import spaces
from updates import gradient_of_weighed_outputs

import yimpala
from yimpala.core.codec import decode, encode
from yimpala.policy.layers.activation import Activation
from yimpala.policy.layers.base import layer_types
from yimpala.policy.layers.layer_norm import LayerNorm
from yimpala.policy.layers.linear import Linear
from yimpala.policy.layers.residual import Residual
from yimpala.policy.layers.sequential import Sequential
from yimpala.policy.model import Model
from yimpala.policy.network import Network
from yimpala.policy.parts.base import Place, unscaled
from yimpala.policy.stored import StoredPolicy
from yimpala.policy.weights import PolicyWeights

WIDTH, ROWS = 7, 211  # more rows than a tile has, and no whole number of vectors
LAYERS = [layer for kind in layer_types().values() for layer in kind.examples(WIDTH)]
# The layers around it, and the units of a GRU before them.
PLACES = {
    "first": (lambda layer: (layer,), 0),
    "inner": (lambda layer: (Linear(WIDTH), layer, Linear(5), Activation("tanh")), 0),
    "in a block": (lambda layer: (Linear(WIDTH), Residual((layer, Linear(WIDTH)))), 0),
    "after a GRU": (lambda layer: (layer,), WIDTH),
}


def setting(layer, place):
    """A network with two outputs and a value, random parameters, and steps for it."""
    rng, (around, units) = np.random.default_rng(0), PLACES[place]
    net = naive.network(WIDTH, Sequential(around(layer)), 2, None, "separate", 2, units)
    params = Model(net).initial_params(rng, 0) + rng.normal(0, 0.3, net.size).astype("f")
    return net, params, naive.random_steps(rng, ROWS, WIDTH, (), 3, units=units)


@pytest.mark.parametrize("place", ["first", "inner", "in a block"])
@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_its_kernel_computes_its_definition(layer, place):
    net, params, steps = setting(layer, place)
    (model := Model(net)).bind(params, unscaled(WIDTH))
    model.parts[0].compiled.tile.fill(np.nan)  # what lies beyond the samples must not leak in
    expected = naive.outputs(net, params, steps.obs)
    np.testing.assert_allclose(model.outputs(steps.obs, None).T, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_its_gradient_matches_finite_differences(layer, place):
    net, params, steps = setting(layer, place)
    grad = gradient_of_weighed_outputs(net, params, unscaled(WIDTH), steps)

    def total(moved):
        return (naive.outputs(*naive.without_memory(net, moved, steps)) * steps.actions).sum()

    for index in np.cumsum([np.prod(shape) for shape in net.shapes()]) - 1:  # one of each tensor
        nudge = 1e-6 * (np.arange(net.size) == index)
        slope = (total(params + nudge) - total(params - nudge)) / 2e-6
        assert grad[index] == pytest.approx(slope, rel=2e-3, abs=2e-3)
    direction = 1e-7 * np.random.default_rng(1).normal(size=net.size)  # and all at once
    slope = (total(params + direction) - total(params - direction)) / 2
    assert grad @ direction == pytest.approx(slope, rel=2e-3)


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_its_onnx_computes_its_definition(layer, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    net, params, steps = setting(layer, "inner")
    known = spaces.Box(-9, 9, (WIDTH,)), spaces.Box(-np.inf, np.inf, (2,))
    stored = StoredPolicy.of(known, net, PolicyWeights(1, params, unscaled(WIDTH), 1.0))
    yimpala.export(yimpala.Policy(stored), onnx=tmp_path / "policy.onnx")
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    found = np.column_stack(session.run(["action", "value"], {"obs": steps.obs}))
    np.testing.assert_allclose(found, naive.outputs(net, params, steps.obs), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_pytorch_gives_the_same_gradient(layer):
    pytest.importorskip("torch")
    net, params, steps = setting(layer, "inner")
    ours, theirs = (
        gradient_of_weighed_outputs(net, params, unscaled(WIDTH), steps, place)
        for place in (None, Place())
    )
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(ours)


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_it_is_stored_and_read_back(layer):
    net, _, _ = setting(layer, "in a block")
    assert decode(encode(net), Network) == net


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (Linear(1), [1 * 1 + 3 * 2 + 3]),
        (Activation("relu"), [1, 3]),
        (Activation("tanh"), np.tanh([1, 3])),
        (LayerNorm(), [-1 * 1 + 3, 1 * 2 + 4]),
        (Residual((Activation("relu"),)), [2, 6]),
    ],
    ids=repr,
)
def test_definitions_on_numbers_worked_by_hand(layer, expected):
    tensors = iter(np.array([[[1, 2]], [[3, 4]]], float))
    tensors = iter([np.array([[1.0, 2]]), 3]) if isinstance(layer, Linear) else tensors
    np.testing.assert_allclose(layer.define(np, np.array([[1.0, 3]]), tensors)[0], expected, 1e-4)


def test_a_block_that_changes_the_width_and_an_unknown_layer_are_refused():
    with pytest.raises(ValueError, match="keep the width"):
        Residual((Linear(3),)).width(4)
    with pytest.raises(ValueError, match="unknown layer"):
        Sequential(({"layer": "magic"},))
