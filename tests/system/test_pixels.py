"""CNNs and PyTorch models, from the spaces to the exported graph."""

import base64
import re
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from helpers import WITH_TOYS, assert_adds_up, cli
from toy_envs import Corner, Drifting, DriftingBesideNumbers

import yimpala
from yimpala.actors.collector import Collector
from yimpala.core.codec import decode, encode
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.policy.spaces.images import Geometry, is_image
from yimpala.replay.buffer import Versioned
from yimpala.replay.columns import Steps
from yimpala.replay.sources import Batch
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.options.files import to_toml
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.running.learning import new_learner

torch = pytest.importorskip("torch")
SIZES = {"actors": 2, "batch_size": 256, "unroll": 8, "lr": 3e-3, "steps": 10_000}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("pixels") / "run"
    return yimpala.train("toy_envs:Corner-v0", mode="sync", out=out, progress=False, **SIZES)


def pictures(count, **arguments):
    env = Corner(**arguments)
    return [env.reset(seed=seed)[0] for seed in range(count)]


@pytest.mark.slow
def test_a_pixel_task_is_learned_by_a_cnn_chosen_for_it(run):
    assert 'model = "small-cnn"' in (run.path / "config.toml").read_text()
    assert yimpala.evaluate(run)["mean_return"] == 1
    assert_adds_up(run.summary)
    policy, env = yimpala.load(run), Corner()
    obs = env.reset(seed=0)[0]
    assert (policy.act(obs), policy.value(obs)) == (env.corner, pytest.approx(1, abs=0.25))
    with pytest.raises(yimpala.InputError, match=r"but got \(3, 8, 10\)"):
        policy.act(obs.transpose(2, 0, 1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_is_learned_on_cuda(train, precision):
    result = train("toy_envs:Corner-v0", mode="sync", device="cuda", precision=precision, **SIZES)
    assert yimpala.evaluate(result)["mean_return"] == 1


def test_it_is_exported(run, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    yimpala.export(run, onnx=tmp_path / "a.onnx")
    policy, obs = yimpala.load(run), np.array(pictures(1000))
    actions, values = runtime.InferenceSession(tmp_path / "a.onnx").run(
        ["action", "value"], {"obs": obs}
    )
    assert actions.tolist() == list(map(policy.act, obs))
    np.testing.assert_allclose(values, list(map(policy.value, obs)), atol=1e-4)


@pytest.mark.slow
def test_it_resumes_from_its_weights_and_is_filmed(run, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    copy, steps = shutil.copytree(run, tmp_path / "copy"), run.summary["env_steps"]
    resumed = yimpala.resume(copy, steps=steps + 256, device="auto", progress=False).summary
    assert resumed["env_steps"] == steps + 256
    assert resumed["mean_return"] > 0.9  # of this one batch, in which new weights would score 0.5
    video = re.search(r'data:video/mp4;base64,([^"]+)', yimpala.view(copy).html)[1]
    (tmp_path / "a.mp4").write_bytes(base64.b64decode(video))
    _, *frames = ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert np.frombuffer(frames[0], np.uint8).std() > 20


@pytest.mark.parametrize(
    ("model", "shape", "algo"),
    [
        ("nature-cnn", (4, 36, 40), "ppo"),
        ("a3c-cnn", (21, 24, 3), "ppo"),
        ("impala-cnn", (2, 8, 9, 3), "impala"),
        ("small-cnn", (8, 9), "reinforce"),
        ("mlp", (8, 9), "impala"),
    ],
)
def test_images_travel_as_bytes_and_both_roles_see_one_policy(model, shape, algo):
    options = {"model": model, "algo": algo, "actors": 1, "batch_size": 16, "unroll": 4}
    options |= {"epochs": 1, "minibatches": 1, "rho_clip": 2, "critic": "separate"}
    plan = resolve(lambda: Corner(shape), options)
    net = plan.network
    learner = new_learner(plan)
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    for version in range(2):
        before = learner.state.weights
        payload = collector.collect(encode(before)).payload
        steps = decode(payload, Trajectory).by_policy[0]
        assert len(payload) < len(steps) * (net.inputs + 100) + 100
        learner.update(Batch([Versioned(version, steps)]), lambda: False)
        assert learner.diagnostics()["mean_rho"] == pytest.approx(1, abs=1e-4)
        assert not np.array_equal(
            learner.state.weights.policies[0].params, before.policies[0].params
        )
    learner.close()


@pytest.mark.parametrize("env", [Drifting, DriftingBesideNumbers])
def test_each_frame_of_a_stack_is_sent_once(env, monkeypatch):
    plan = resolve(env, {"frame_stack": 4, "actors": 1, "envs_per_actor": 2, "unroll": 100})
    weights = new_learner(plan).state.weights

    def payload():
        collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
        return collector.collect(encode(weights)).payload

    short = payload()
    monkeypatch.setattr(Trajectory, "with_frames_once", lambda whole, *_: whole)
    assert encode(Trajectory.decoded(short)) == (whole := payload())
    assert len(short) < 0.35 * len(whole)


@pytest.mark.parametrize(
    ("shape", "geometry"),
    [
        ((210, 160, 3), (1, 3, 210, 160, True)),
        ((4, 84, 84), (1, 4, 84, 84, False)),
        ((10, 10, 10), (1, 10, 10, 10, True)),
        ((12, 8, 8), (1, 12, 8, 8, False)),
        ((84, 84), (1, 1, 84, 84, False)),
        ((4, 96, 96, 3), (4, 3, 96, 96, True)),
    ],
)
def test_the_layout_of_an_image_is_read_from_its_shape(shape, geometry):
    assert Geometry.of(shape) == geometry
    assert is_image(spaces.Box(0, 255, shape, np.uint8))


def test_tables_of_features_are_no_images():
    tables = [
        ((128,), np.uint8),
        ((4, 128), np.uint8),
        ((8, 17), np.float32),
        ((4, 5, 5), np.float32),
    ]
    assert not any(is_image(spaces.Box(0, 9, *table)) for table in tables)


def test_memory_limits_count_bytes(monkeypatch):
    monkeypatch.setattr("yimpala.trainer.planning.memory.memory_bytes", lambda: 2e9)
    options = {"model": "mlp", "actors": 1, "replay_share": 0.5, "replay_size": 5e6, "steps": 1e9}
    resolve(Corner, options)  # 1.3 GB as bytes, and 4.9 GB as floats
    with pytest.raises(yimpala.InputError, match="Lower replay_size"):
        resolve(Corner, options | {"replay_size": 1e7})


SCRIPT = """
import torch, yimpala

class Own(torch.nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.register_buffer("projection", torch.randn(*shape, 32) / 2)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.unused = torch.nn.Linear(1, 1)
        self.rest = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.LazyLinear(outputs))

    def forward(self, obs):
        return self.rest(torch.tanh(obs @ self.projection))

run = yimpala.train("CartPole-v1", model=Own, actors=1, mode="sync", target_return=100, lr=0.01)
print(yimpala.evaluate(run, episodes=5)["mean_return"], run.path)
"""


@pytest.mark.slow
def test_a_model_of_the_users_own_script_is_trained(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    score, run = done.stdout.split()
    assert float(score) > 100
    with pytest.raises(yimpala.InputError, match="Define that class in this program"):
        yimpala.load(tmp_path / run)


class Headless(torch.nn.Flatten):
    def __init__(self, shape, outputs):
        super().__init__()


class Unseeded(torch.nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)
        self.gain = np.random.default_rng().uniform(size=shape).astype("f")

    def forward(self, obs):
        return super().forward(obs * torch.from_numpy(self.gain))


class Batched(torch.nn.Sequential):
    def __init__(self, shape, outputs):
        super().__init__(torch.nn.BatchNorm1d(*shape), torch.nn.Linear(*shape, outputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "resnet"}, "nature-cnn, impala-cnn or module:Class"),
        ({"model": "nature-cnn"}, "takes images of 36 to 512 pixels"),
        ({"model": torch.nn.Linear(4, 3)}, "give the model's class"),
        ({"model": torch.nn.ReLU}, r"made as Class\(shape, outputs\)"),
        ({"model": "subprocess:Popen"}, "is not a model"),
        ({"model": Headless}, r"gave the shape \(3, 4\)"),
        ({"model": Unseeded}, "gave different outputs"),
        ({"model": Batched}, "Use GroupNorm"),
    ],
)
def test_a_model_that_cannot_work_is_refused(train, options, message):
    with pytest.raises(yimpala.InputError, match=message):
        train(**options)


def test_a_gpu_that_is_not_there_is_named(train, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(yimpala.InputError, match="--device cuda needs a GPU"):
        train(device="cuda")


@pytest.mark.slow
def test_floats_in_a_space_of_bytes_are_refused(train):
    class Scaled(Corner):
        def render(self):
            return super().render() / 256

    with pytest.raises(yimpala.InputError, match="Correct the space's dtype"):
        train(Scaled, model="mlp", actors=1, steps=1)


@pytest.mark.slow
def test_pytorch_is_imported_only_where_it_is_needed(tmp_path):
    script = (
        "import sys, yimpala; yimpala.train('CartPole-v1', steps=1); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"False\n"
    (tmp_path / "torch.py").write_text("raise ImportError")
    command = "train", "toy_envs:Corner-v0", "--steps", "1", "--actors", "1"
    assert cli(*command, cwd=tmp_path, env=WITH_TOYS).returncode == 0
    done = cli(*command, "--model", "impala-cnn", cwd=tmp_path, env=WITH_TOYS)
    assert (done.returncode, 'pip install ".[torch]"' in done.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "module", "shape", "model"),
    [
        ("ALE/Pong-v5", "ale_py", (4, 84, 84), "a3c-cnn"),
        ("ALE/Backgammon-v5", "ale_py", (4, 84, 84), "a3c-cnn"),  # it has no NOOP
        ("MinAtar/Breakout-v1", "minatar", (10, 10, 4), "small-cnn"),
        ("CarRacing-v3", "Box2D", (4, 96, 96), "nature-cnn"),
    ],
)
def test_presets_prepare_the_frames(env, module, shape, model, tmp_path):
    pytest.importorskip(module)
    plan = resolve(env, {})
    assert (plan.task.observation_space.shape, plan.config.model) == (shape, model)
    (tmp_path / "again.toml").write_bytes(to_toml(plan.config))
    assert resolve(None, {}, file=tmp_path / "again.toml").config == plan.config


def test_a_presets_cnn_gives_way_to_the_users_choice():
    pytest.importorskip("ale_py")

    def chosen(**options):
        config = resolve("ALE/Pong-v5", options).config
        return config.model, config.images

    assert chosen() == chosen(model="a3c-cnn") == chosen(images="screen") == ("a3c-cnn", "screen")
    assert chosen(model="nature-cnn") == ("nature-cnn", "pixels")
    assert chosen(normalize_obs=False) == chosen(images="pixels") == ("a3c-cnn", "pixels")
    assert chosen(preprocess="none", frame_stack=1, env_args={"obs_type": "ram"})[0] == "mlp"


@pytest.mark.slow
def test_an_atari_game_is_cloned_with_its_presets_cnn(tmp_path, monkeypatch):
    pytest.importorskip("ale_py"), pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    limits = {"env_args": {"max_episode_steps": 20}, "steps": 1, "batch_size": 8, "actors": 1}
    run = yimpala.train("ALE/Pong-v5", out=tmp_path / "run", progress=False, **limits)
    yimpala.record(run, dataset="pong/short-v0", episodes=1)
    brief = {"epochs": 1, "episodes": 1, "progress": False}
    clone = yimpala.pretrain("pong/short-v0", out=tmp_path / "clone", **brief)
    assert 'model = "a3c-cnn"' in (clone.path / "config.toml").read_text()


def test_a_screens_pixels_are_scaled_each_by_its_own_spread():
    plan = resolve(Drifting, {"images": "screen"})
    learner = new_learner(plan)
    steps = Steps.zeros(plan.rollouts.sizes, 1000, 0)
    steps.obs[::2, 0], steps.obs[:, 1], steps.obs[::2, 1] = 200, 87, 91
    learner.observe(steps)
    mean, scale, _ = learner.state.weights.policies[0].scaling[:, :2]
    np.testing.assert_allclose([mean, 1 / scale], [[100, 89], [100, 2]])


def test_atari_is_step_for_step_that_of_gymnasiums_wrappers():
    pytest.importorskip("ale_py")
    ours = resolve("ALE/Breakout-v5", {}).task.factory.make()
    theirs = AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", frameskip=1))
    theirs = FrameStackObservation(theirs, 4)
    np.testing.assert_equal(ours.reset(seed=3), theirs.reset(seed=3))
    for action in np.random.default_rng(0).integers(4, size=150):
        np.testing.assert_equal(ours.step(action), theirs.step(action))
