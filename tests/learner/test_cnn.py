"""The compiled CNNs against NumPy, finite differences and PyTorch."""

import itertools
import math

import naive
import numpy as np
import pytest
from gymnasium import spaces
from msgspec.structs import replace
from updates import gradient_of_weighed_outputs as gradient

import yimpala
from yimpala.policy.heads.stochastic import Stochastic
from yimpala.policy.layers.sequential import Sequential
from yimpala.policy.model import Model, measured
from yimpala.policy.network import Network
from yimpala.policy.parts.base import Place, unscaled
from yimpala.policy.parts.cnn import layers
from yimpala.policy.parts.cnn.backend import CnnBackend
from yimpala.policy.parts.gru import Gru
from yimpala.policy.parts.mlp import Mlp
from yimpala.policy.parts.module import Module
from yimpala.policy.spaces.images import Geometry
from yimpala.policy.spaces.packing import packed, pieces_of

NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (21, 24, 3), np.uint8),
    clock=spaces.Box(0, 2e9, (3,), np.float64),
    depth=spaces.Box(0, 1, (1, 7, 9)),
    empty=spaces.Box(0, 1, (0,)),
    speed=spaces.Box(0, 1, (2,)),
)


def setting(name, shape, n, towers=(4,), scale=1 / 255, units=0):
    rng, pieces = np.random.default_rng(0), ()
    if shape is NESTED:
        pieces = pieces_of(NESTED, ["pixels", "grid", "either", "grid", "grid"])
        shape, scale = (spaces.flatdim(NESTED),), None
    module = Module(name, shape, scale, towers=(3 * units,) if units else towers, pieces=pieces)
    later = (Gru(units), Mlp(units, Sequential(()), towers)) if units else ()
    net = Network((measured(module), *later), Stochastic(3, 0, False), ("value",))
    params = Model(net).initial_params(rng, 0) + rng.normal(0, 0.01, net.size).astype("f")
    steps, scaling = (
        naive.random_steps(rng, n, net.inputs, stds=3, units=units),
        unscaled(net.inputs),
    )
    obs = rng.integers(0, 256, steps.obs.shape, np.uint8)
    if not scale:
        scaling[:] = rng.uniform([[100], [0.01], [1]], [[150], [0.02], [2]], scaling.shape)
        obs = packed(obs, pieces) if pieces else obs.astype("f")
    return net, params, scaling, replace(steps, obs=obs, final_obs=obs[: len(steps.final_obs)])


def outputs(net, params, scaling, steps, place=None):
    model = Model(net, place)
    model.bind(params, scaling)
    return model.outputs(steps.obs, np.zeros((len(steps), net.state_size), "f")).T


def numpy_outputs(module, params, obs):
    frames, channels, height, width, last = Geometry.of(module.shape)
    x = obs.reshape(-1, frames, height, width, channels).transpose(0, 1, 4, 2, 3) if last else obs
    x = x.reshape(len(obs), -1, height, width) * module.pixel_scale
    parts = np.split(params, list(itertools.accumulate(map(math.prod, module.tensors))))
    tensors = (part.reshape(shape) for part, shape in zip(parts, module.tensors, strict=False))
    for _, side, stride in layers.DESIGNS[module.name].convolutions:
        patches = np.lib.stride_tricks.sliding_window_view(x, (side, side), (2, 3))
        x = np.einsum("ncyxij,fcij->nfyx", patches[:, :, ::stride, ::stride], next(tensors))
        x = np.maximum(x + next(tensors)[:, None, None], 0)
    x = np.maximum(
        x.transpose(0, 2, 3, 1).reshape(len(obs), -1) @ next(tensors).T + next(tensors), 0
    )
    return x @ next(tensors).T + next(tensors)


@pytest.mark.parametrize(
    ("shape", "convolutions"),
    [
        ((7, 9), ((16, 3, 1),)),
        ((11, 13, 5), ((48, 3, 2), (16, 2, 1))),
        ((3, 17, 14), ((16, 2, 3), (32, 3, 1), (48, 2, 2))),  # its strides skip pixels
        ((2, 9, 12, 3), ((32, 1, 1), (16, 5, 3))),
    ],
)
def test_it_matches_numpy_and_finite_differences(shape, convolutions, monkeypatch):
    monkeypatch.setitem(layers.DESIGNS, "small-cnn", layers.Design(convolutions, 48, 3))
    monkeypatch.setattr(layers, "TILE_NUMBERS", 10_000)  # several tiles
    net, params, _, steps = given = setting("small-cnn", shape, 23)
    exact, grad = params.astype(float), gradient(*given)
    np.testing.assert_allclose(
        outputs(*given), numpy_outputs(net.module, exact, steps.obs), atol=1e-5
    )
    bounds = [0, *itertools.accumulate(map(math.prod, net.shapes()))]
    for start, stop in itertools.pairwise(bounds):
        nudge = np.zeros(net.size)
        nudge[start:stop] = np.random.default_rng(start).normal(0, 1e-9, stop - start)
        up, down = (numpy_outputs(net.module, exact + x, steps.obs) for x in (nudge, -nudge))
        slope = ((up - down) * steps.actions).sum() / 2
        assert grad @ nudge == pytest.approx(slope, rel=1e-3, abs=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "n", "options"),
    [
        ("small-cnn", (10, 10, 7), 450, {}),
        ("small-cnn", (3, 9, 8), 21, {"scale": None, "towers": (3, 1)}),
        ("small-cnn", (9, 8), 150, {"units": 5}),
        ("a3c-cnn", (2, 37, 41, 3), 9, {}),
        ("a3c-cnn", NESTED, 30, {"towers": (3, 1)}),
        ("nature-cnn", (4, 84, 84), 5, {}),
        ("nature-cnn", (53, 47, 3), 1, {}),
    ],
)
def test_it_matches_pytorch(name, shape, n, options):
    pytest.importorskip("torch")
    given = setting(name, shape, n, **options)
    np.testing.assert_allclose(outputs(*given), outputs(*given, Place()), atol=2e-5)
    bounds = list(itertools.accumulate(map(math.prod, given[0].shapes())))[:-1]
    ours, theirs = (np.split(gradient(*given, place), bounds) for place in (None, Place()))
    for one, other in zip(ours, theirs, strict=True):
        assert np.linalg.norm(one - other) < 1e-4 * np.linalg.norm(other)


def test_the_gradient_does_not_depend_on_the_threads():
    given = setting("small-cnn", (10, 10, 4), 600)
    assert np.array_equal(gradient(*given, threads=1), gradient(*given, threads=3))


def test_a_stored_module_that_does_not_fit_is_refused():
    module = setting("a3c-cnn", NESTED, 1)[0].module
    shifted = replace(module.pieces[0], offset=10**6), *module.pieces[1:]
    for change in ({"tensors": module.tensors[1:]}, {"pieces": shifted}):
        with pytest.raises(yimpala.InputError, match="damaged"):
            CnnBackend(replace(module, **change))
