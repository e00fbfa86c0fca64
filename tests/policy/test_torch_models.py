"""A user's PyTorch model either computes what its author meant, or is refused with the cause."""

import contextlib
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import yimpala
from yimpala.actors.collector import Collector
from yimpala.core.codec import decode, encode
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.policy.model import Model
from yimpala.policy.policy import Policy
from yimpala.replay.buffer import Versioned
from yimpala.replay.sources import Batch
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.running.learning import new_learner
from yimpala.trainer.storage.folder import RunFolder

torch = pytest.importorskip("torch")
nn = torch.nn
SMALL = {"actors": 1, "batch_size": 16, "unroll": 4, "minibatches": 1, "rho_clip": 2}


class Codes(gymnasium.Env):
    """Four whole numbers from 0 to 5."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(4,), high=5):
        self.observation_space = spaces.Box(0, high, shape, np.int64)
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


def model(make_layer, forward=lambda layer, x: layer(x), after=lambda y: y, width=4):
    """A class with this layer and a head, which starts at zero so as to hide the layer."""

    class Model(nn.Module):
        def __init__(self, shape, outputs):
            super().__init__()
            self.layer, self.head = make_layer(), nn.Linear(width, outputs)
            nn.init.zeros_(self.head.weight)

        def forward(self, obs):
            return after(self.head(forward(self.layer, obs)))

    return Model


def linear():
    return nn.Linear(4, 4)


def along_features(layer, x):
    return layer(x.unsqueeze(2))[0][:, -1]


def lstm():
    return nn.LSTM(1, 4, num_layers=2, dropout=0.5, batch_first=True)


def embedded(layer, x):
    return layer(x.long()).flatten(1)


def pretrained():
    layer = nn.BatchNorm1d(4)
    layer(3 * torch.rand(9, 4))
    return layer


def remembering(layer, x):
    layer.last = 0.5 * getattr(layer, "last", 0) + x.mean()
    return layer(x) + layer.last


def trained(model, env=Codes, **options):
    """The policy after two updates, in which the learner must see the policy that acted."""
    plan = resolve(env, SMALL | {"model": model, "lr": 0.1, "adaptive": False} | options)
    learner = new_learner(plan)
    with contextlib.closing(learner):
        learner.load_kernels()
        collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
        for version in range(2):
            before = learner.state.weights
            steps = decode(collector.collect(encode(before)).payload, Trajectory).by_policy[0]
            learner.update(Batch([Versioned(version, steps)]), lambda: False)
            assert learner.diagnostics()["mean_rho"] == pytest.approx(1, abs=1e-3)
            assert not np.array_equal(
                learner.state.weights.policies[0].params, before.policies[0].params
            )
    return plan.policy(learner.state.weights).for_agent()


OBS = np.random.default_rng(0).integers(0, 6, (5, 4))
SQUEEZED = model(linear, lambda layer, x: layer(x).squeeze().softmax(1), torch.squeeze)
SPECTRAL = [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        pytest.param(SQUEEZED, {}, id="squeezed"),
        pytest.param(model(linear, after=torch.squeeze), {"critic": "shared"}, id="squeezed-last"),
        pytest.param(model(lstm, along_features), {}, id="lstm"),
        pytest.param(model(lambda: nn.BatchNorm1d(4).eval()), {}, id="eval"),
        pytest.param(model(lambda: nn.BatchNorm1d(4).requires_grad_(False)), {}, id="fixed"),
        pytest.param(model(pretrained), {}, id="pretrained"),
        pytest.param(model(linear, lambda layer, x: layer(x.mul_(2))), {}, id="in-place"),
        pytest.param(
            model(lambda: nn.Embedding(6, 1), embedded), {"normalize_obs": False}, id="embedding"
        ),
        pytest.param(
            model(lambda: nn.Embedding(4, 4), lambda layer, x: layer(x.argmax(1))), {}, id="argmax"
        ),
    ],
)
def test_it_trains_and_one_observation_gives_what_a_batch_does(kind, options):
    stored = trained(kind, **options)
    backend = Model(stored.network)
    backend.bind(stored.weights.params, stored.weights.scaling)
    rows = OBS.astype("f")
    together = backend.outputs(rows, None)
    alone = np.hstack([backend.outputs(row[None], None) for row in rows])
    np.testing.assert_allclose(alone, together, atol=1e-5)
    assert together.std(1).min() > 0


def across_the_batch(layer, x):
    return layer(x)[0]


def attending(layer, x):
    x = layer["codes"](x.long())
    return layer["attention"](x, x, x)[0].flatten(1)


def attention():
    return nn.ModuleDict({"codes": nn.Embedding(6, 1), "attention": nn.MultiheadAttention(1, 1)})


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (model(lambda: nn.LSTM(4, 4), across_the_batch), "depends on the others in its batch"),
        (model(lambda: nn.GRU(1, 4), along_features), "batch_first=True"),
        (model(attention, attending), "depends on the others in its batch"),
        (model(linear, lambda layer, x: layer(x - x.mean(0))), "depends on the others"),
        (model(linear, remembering), "different outputs for the same input"),
        (model(linear, lambda layer, x: nn.functional.dropout(layer(x))), "for the same input"),
        (model(lambda: nn.BatchNorm1d(4, track_running_stats=False).eval()), "Use GroupNorm"),
        (
            model(
                lambda: nn.InstanceNorm1d(1, track_running_stats=True),
                lambda layer, x: layer(x[:, None])[:, 0],
            ),
            "InstanceNorm1d that takes statistics",
        ),
        (model(linear, after=lambda y: (y, y)), "it returned a tuple"),
        (model(lambda: nn.Embedding(6, 4)), r"give it `obs.long\(\)`"),
        (model(lambda: nn.Embedding(6, 1), embedded), "--no-normalize-obs"),
        (
            model(lambda: nn.Embedding(6, 1), lambda f, x: f(x.long().clamp(0, 5)).flatten(1)),
            "needs whole numbers, but its input is normalised",
        ),
    ],
)
def test_it_is_refused_with_the_cause(kind, message):
    with pytest.raises(yimpala.InputError, match=message):
        trained(kind)


def test_an_embedding_of_scaled_pixels_is_refused():
    kind = model(lambda: nn.Embedding(256, 1), embedded, width=147)
    with pytest.raises(yimpala.InputError, match="--images grid"):
        trained(kind, lambda: Codes((7, 7, 3), 255), images="pixels")


def test_an_embedding_with_too_few_rows_is_named():
    policy = Policy(trained(model(lambda: nn.Embedding(6, 1), embedded), normalize_obs=False))
    with pytest.raises(yimpala.InputError, match="failed on inputs from 1 to 6"):
        policy.act([1, 2, 3, 6])


@pytest.mark.parametrize("normalised", SPECTRAL)
def test_a_spectrally_normalised_layer_keeps_a_norm_of_1(normalised):
    stored = trained(model(lambda: normalised(linear())), lr=1, momentum=0)
    params = stored.weights.params.copy()
    backend = Model(stored.network)
    backend.bind(params, stored.weights.scaling)
    for tower in backend.parts[0]._towers:
        layer = tower.model.layer
        matrix = layer(torch.eye(4)) - layer.bias
        assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=0.01)
    assert np.array_equal(params, stored.weights.params)


def test_a_recurrent_layer_is_in_the_mode_that_cudnn_needs_with_no_dropout():
    network = resolve(Codes, {"model": model(lstm, along_features)}).network
    tower = Model(network).parts[0]._towers[0].model
    assert (tower.training, tower.layer.training, tower.layer.dropout) == (False, True, 0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("error:RNN module weights")
def test_recurrent_and_spectral_layers_train_on_the_last_cuda_device():
    device = f"cuda:{torch.cuda.device_count() - 1}"
    for kind in (model(lstm, along_features), model(lambda: SPECTRAL[1](linear()))):
        assert trained(kind, device=device).weights.version == 2


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param(lambda: default_dtype(torch.float64), id="float64"),
        pytest.param(lambda: default_device("meta"), id="device"),
        torch.no_grad,
        torch.inference_mode,
    ],
)
def test_the_programs_own_defaults_change_nothing(setting):
    kind = model(linear, lambda layer, x: layer(x @ torch.eye(4)))
    expected = trained(kind)
    with setting():
        stored = trained(kind)
        value = Policy(stored).value(OBS[0])
    np.testing.assert_array_equal(stored.weights.params, expected.weights.params)
    np.testing.assert_array_equal(stored.weights.scaling, expected.weights.scaling)
    assert value == Policy(expected).value(OBS[0])


@pytest.mark.slow
def test_an_export_holds_no_path_and_takes_any_batch(train, tmp_path):
    runtime = pytest.importorskip("onnxruntime")

    def layers():
        return nn.Sequential(*(normalised(linear()) for normalised in SPECTRAL))

    kind = model(layers, lambda layer, x: layer(x).squeeze().softmax(1), torch.squeeze)
    kind.__module__ = str(tmp_path / "models.py")  # as when a file is loaded by its path
    with default_dtype(torch.float64):
        run = train(Codes, model=kind, steps=32, lr=0.1, critic="shared", **SMALL)
        yimpala.export(run, onnx=tmp_path / "a.onnx")
    folders = (tmp_path, Path(__file__).parent, Path(yimpala.__file__).parents[1], sys.prefix)
    for file in (tmp_path / "a.onnx", run.path / "policy.msgpack"):
        assert not re.search("|".join(re.escape(str(f)) for f in folders), str(file.read_bytes()))
    session, policy = runtime.InferenceSession(tmp_path / "a.onnx"), yimpala.load(run)
    for obs in (OBS, OBS[:1]):
        values = session.run(["value"], {"obs": obs})[0]
        np.testing.assert_allclose(values, list(map(policy.value, obs)), atol=1e-4)


@pytest.mark.parametrize(
    ("gpus", "options", "ending"),
    [
        (2, {"device": "cuda:1"}, "; mlp in PyTorch, device cuda:1"),
        (2, {"device": torch.device("cuda")}, "; mlp in PyTorch, device cuda:0"),
        (2, {"device": "auto", "model": "torch-mlp"}, "device auto chose cuda:0"),
        (0, {"device": "auto", "model": "torch-mlp"}, "device auto chose cpu"),
        (2, {"device": "auto"}, "device auto chose cpu, as for any compiled MLP"),
        (2, {}, " environments"),
    ],
)
def test_the_first_line_names_the_device(monkeypatch, gpus, options, ending):
    with_gpus(monkeypatch, gpus)
    assert resolve(Codes, options).description().endswith(f"{ending}; recipe vector")


@pytest.mark.parametrize(
    ("gpus", "device", "message"),
    [
        (2, "cuda:2", "finds only cuda:0, cuda:1"),
        (0, "cuda:1", "--device cuda:1 needs a GPU"),
        (2, "gpu", "as in cuda:1"),
        (2, "cuda:-1", "as in cuda:1"),
    ],
)
def test_a_device_that_is_not_there_is_refused(monkeypatch, gpus, device, message):
    with_gpus(monkeypatch, gpus)
    with pytest.raises(yimpala.InputError, match=message):
        resolve(Codes, {"device": device})


def with_gpus(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)


def test_buffers_and_frozen_parameters_stay_as_they_are(train):
    class Partly(torch.nn.Module):
        def __init__(self, shape, outputs):
            super().__init__()
            self.trained = torch.nn.Linear(*shape, outputs)
            self.frozen = torch.nn.Parameter(torch.zeros(3), requires_grad=False)
            self.register_buffer("buffer", torch.zeros(3))

        def forward(self, obs):
            return self.trained(obs) + self.frozen + self.buffer

    run = train(model=Partly, critic="shared", actors=1, steps=1)
    params = RunFolder(run).policy().policies[0].weights.params
    assert params[:3].tolist() == params[-3:].tolist() == [0, 0, 0]
