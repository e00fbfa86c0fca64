import copy

import msgspec
import naive
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import cli_in_process

import yimpala
from yimpala.policy.heads.stochastic import Stochastic
from yimpala.policy.layers.sequential import dense_layers
from yimpala.policy.network import EPISODE_LEFT, VALUE, Blueprint, Network
from yimpala.policy.policy import Policy
from yimpala.policy.spaces import action_layout, observation_size
from yimpala.policy.spaces.digits import with_digits
from yimpala.policy.spaces.stored import store
from yimpala.policy.stored import StoredPolicy
from yimpala.policy.weights import PolicyWeights, ValueUnits

runtime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

FAR = spaces.Box(900, 1100, (2, 3), np.float64)
NESTED = spaces.Dict({"far": FAR, "choice": spaces.Discrete(3)})


def assert_same(model, policy, observations):
    space = policy.observation_space
    box = isinstance(space, spaces.Box)
    rows = observations if box else np.float32([spaces.flatten(space, o) for o in observations])
    actions, *values, valid = runtime.InferenceSession(model).run(None, {"obs": np.array(rows)})
    expected = np.array([policy.act(obs) for obs in observations])
    assert (actions.dtype, actions.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actions, expected, atol=1e-4 * (actions.dtype.kind == "f"))
    assert valid.tolist() == [True] * len(rows)
    assert len(np.unique(expected, axis=0)) > 1
    for value in values:
        np.testing.assert_allclose(value, list(map(policy.value, observations)), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("observations", "actions", "activation", "critic"),
    [
        (FAR, spaces.Discrete(4, start=-2), "tanh", "shared"),
        (NESTED, spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -1]]), "relu", "none"),
        (FAR, spaces.MultiBinary((2, 2)), "tanh", "separate"),
        (NESTED, spaces.Box(-3, 7, (2, 2)), "relu", "separate"),
        (FAR, spaces.Box(np.array([0, -np.inf]), np.inf, dtype=np.float64), "tanh", "none"),
        (FAR, spaces.Box(-5, 5, (3,), np.int32), "tanh", "shared"),
    ],
)
def test_onnxruntime_acts_as_the_policy_does(observations, actions, activation, critic):
    from yimpala.policy.export import to_onnx

    rng, layout, inputs = (
        np.random.default_rng(0),
        action_layout(actions),
        spaces.flatdim(observations),
    )
    net = naive.network(inputs, (16, 8), layout.heads, activation, critic, layout.stds)
    observations = copy.deepcopy(observations)
    observations.seed(0)
    samples = [observations.sample() for _ in range(1000)]
    flat = np.array([spaces.flatten(observations, obs) for obs in samples])
    scaling = np.float64([flat.mean(0), 1 / flat.std(0), np.full(inputs, 1.2)])  # it clips some
    weights = PolicyWeights(1, rng.normal(0, 0.4, net.size).astype(np.float32), scaling, 0.25)
    stored = StoredPolicy(store(observations), store(actions), net, weights)
    assert_same(to_onnx(stored), Policy(stored), samples)


def test_the_command_exports_a_run(train, tmp_path):
    result = train("Pendulum-v1", steps=20_000)
    assert cli_in_process("export", result.path, "--onnx", tmp_path / "a.onnx").returncode == 0
    observations = np.random.default_rng(0).uniform(-1, 1, (1000, 3)).astype(np.float32)
    assert_same(tmp_path / "a.onnx", yimpala.load(result), observations)


def test_a_dict_can_have_an_input_for_each_key_and_batches_act_alike():
    from yimpala.policy.export import to_onnx

    parts = {"action": spaces.Discrete(3, start=2), "pair": spaces.MultiDiscrete([[2, 3]])}
    space = spaces.Dict(
        parts | {"on": spaces.MultiBinary(2), "in": spaces.Dict({"far": FAR})}, seed=0
    )
    actions, rng = spaces.MultiDiscrete([3, 4]), np.random.default_rng(0)
    net, samples = (
        naive.network(16, (8,), 7, "tanh", "shared", 0),
        [space.sample() for _ in range(200)],
    )
    flat = np.array([spaces.flatten(space, obs) for obs in samples])
    scaling = np.float64([flat.mean(0), 1 / flat.std(0), np.full(16, 9)])
    weights = PolicyWeights(1, rng.normal(size=net.size).astype(np.float32), scaling, 1.0)
    stored = StoredPolicy(store(space), store(actions), net, weights)
    policy, batch = Policy(stored), concatenate(space, samples, create_empty_array(space, 200))
    expected = np.array(list(map(policy.act, samples)))
    feed = {"obs/action": batch["action"], "in/far": batch["in"]["far"]}
    feed |= {key: batch[key] for key in ("pair", "on")}
    exported, *_ = runtime.InferenceSession(to_onnx(stored, True)).run(None, feed)
    likeliest = [[part.argmax() for part in policy.probabilities(obs)] for obs in samples]
    for found in (exported, policy.act_many(samples), policy.act_many(batch), likeliest):
        np.testing.assert_array_equal(found, expected)
    assert policy.act_many([]).shape == (0, 2)


def untrained(observations, masked=False):
    inputs = spaces.flatdim(observations)
    net = naive.network(inputs, (4,), 3, "tanh", "separate", 0)
    net = msgspec.structs.replace(net, head=msgspec.structs.replace(net.head, masked=masked))
    scaling = np.array([[0.0], [1], [5]]).repeat(inputs, 1)
    weights = PolicyWeights(0, np.ones(net.size, np.float32), scaling, 1.0)
    return StoredPolicy(store(observations), store(spaces.Discrete(3)), net, weights)


@pytest.mark.parametrize(
    ("observations", "feed", "valid"),
    [
        (spaces.Box(-1, 1, (2,)), {"obs": np.float32([[0, 9], [np.nan, 0], [0, -np.inf]])}, "100"),
        (spaces.Discrete(2), {"obs": np.float32([[0, 1], [np.nan, 1]])}, "10"),
        (
            spaces.Dict(valid=spaces.Box(0, 1, (1,)), kind=spaces.MultiDiscrete([2, 3])),
            {
                "obs/valid": np.float32([[0], [np.nan], [0]]),
                "kind": np.array([[1, 2]] * 2 + [[1, 3]]),
            },
            "100",
        ),
        (
            spaces.Box(-1, 1, (1,)),
            {"obs": np.zeros((2, 1), "f"), "mask": np.array([[0, 0, 1], [0, 0, 0]], bool)},
            "10",
        ),
    ],
)
def test_the_model_says_which_inputs_are_valid(observations, feed, valid):
    from yimpala.policy.export import to_onnx

    model = to_onnx(untrained(observations, "mask" in feed), named_inputs="obs" not in feed)
    [found] = runtime.InferenceSession(model).run(["valid"], feed)
    assert found.tolist() == [flag == "1" for flag in valid]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(5000, start=-3),
        spaces.Dict(far=FAR, counts=spaces.MultiDiscrete([3, 2000]), kind=spaces.Discrete(2)),
    ],
)
def test_large_choices_and_the_values_units_are_exported(space):
    from yimpala.policy.export import to_onnx

    rng, space = np.random.default_rng(0), with_digits(space)
    space.seed(0)
    inputs, samples = observation_size(space), [space.sample() for _ in range(100)]
    assert inputs < 100
    parts = Blueprint(inputs, None, dense_layers((8,), "tanh")).parts(3, 2)
    net = Network(parts, Stochastic(3, 0), (VALUE, EPISODE_LEFT))
    params, units = rng.normal(size=net.size).astype("f"), (ValueUnits(3, 50, 20),)
    weights = PolicyWeights(1, params, np.array([[0.0], [1], [1]]).repeat(inputs, 1), 1, units)
    stored = StoredPolicy(store(space), store(spaces.Discrete(3)), net, weights)
    assert_same(to_onnx(stored), Policy(stored), samples)
