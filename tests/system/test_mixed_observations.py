"""Images inside a Dict or a Tuple."""

import numpy as np
import pytest
from feature_envs import Glance
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from helpers import collect, error_of

import yimpala
from yimpala.actors.collector import Collector
from yimpala.core.codec import encode
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.replay.buffer import Versioned
from yimpala.replay.sources import Batch
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.running.learning import new_learner

torch = pytest.importorskip("torch")
SIZES = {"actors": 1, "batch_size": 128, "unroll": 8, "mode": "sync"}


class Own(torch.nn.Module):
    def __init__(self, shapes, outputs):
        super().__init__()
        assert shapes == {"camera": (8, 9, 3), "rest/0": (1,), "rest/1": (3,), "rest/2": (7, 7, 1)}
        self.last = torch.nn.Linear(4, outputs)

    def forward(self, obs):
        return self.last(torch.cat([obs["camera"].mean((1, 2)), obs["rest/0"]], 1))


class Flat(torch.nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("glance") / "run"
    options = SIZES | {"steps": 6000, "lr": 2e-3, "epochs": 1, "minibatches": 4}
    options |= {"entropy_cost": 0.01, "rho_floor": 0.8}  # quicker than the defaults, on this task
    return yimpala.train("feature_envs:Glance", out=out, progress=False, **options)


@pytest.mark.slow
def test_a_task_that_needs_its_picture_and_its_vector_is_learnt(run):
    assert yimpala.evaluate(run)["mean_return"] == 1
    assert yimpala.resume(run, steps=6100, progress=False).summary["mean_return"] > 0.9


def test_act_and_onnx_agree(run, tmp_path):
    runtime, env = pytest.importorskip("onnxruntime"), SyncVectorEnv([Glance] * 20)
    policy, (batch, _) = yimpala.load(run), env.reset(seed=0)
    yimpala.export(run, onnx=tmp_path / "a.onnx", named_inputs=True)
    feed = {"camera": batch["camera"]} | {f"rest/{n}": x for n, x in enumerate(batch["rest"])}
    actions, values = runtime.InferenceSession(tmp_path / "a.onnx").run(["action", "value"], feed)
    assert actions.tolist() == policy.act_many(batch).tolist() == [e.wanted for e in env.envs]
    assert values == pytest.approx([policy.value(e.obs) for e in env.envs], abs=1e-4)


@pytest.mark.slow
def test_it_is_recorded_and_cloned(run, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    yimpala.record(run, dataset="glance-v0", episodes=400, progress=False)
    options = {"out": tmp_path / "clone", "epochs": 20, "progress": False}
    assert (
        yimpala.pretrain("glance-v0", "feature_envs:Glance", **options).summary["mean_return"] > 0.9
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Glance, {"frame_stack": 3}),
        (Glance, {"recurrent": 8, "algo": "ppo"}),
        (Glance, {"model": Own, "critic": "separate"}),
        (lambda: SyncVectorEnv([Glance] * 2), {}),
    ],
)
def test_images_travel_as_bytes_and_both_roles_see_one_policy(env, options):
    plan = resolve(env, SIZES | {"epochs": 1, "minibatches": 1, "rho_clip": 2} | options)
    learner = new_learner(plan)
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    for version in range(3):
        steps = Trajectory.decoded(
            collector.collect(encode(learner.state.weights)).payload
        ).by_policy[0]
        assert steps.obs[0].nbytes < 1.2 * plan.network.inputs
        learner.update(Batch([Versioned(version, steps)]), lambda: False)
        assert learner.diagnostics()["mean_rho"] == pytest.approx(1, abs=1e-4)
    learner.close()


@pytest.mark.parametrize(
    "options", [{"model": "mlp"}, {"images": "grid"}, {"model": Flat, "images": "pixels"}]
)
def test_all_parts_can_still_be_flattened(options):
    network = resolve(Glance, options).network
    assert (network.pieces, network.inputs) == ((), spaces.flatdim(Glance.observation_space))


def test_codes_and_tables_in_a_dict_get_no_cnn():
    class Codes(Glance):
        observation_space = spaces.Dict(
            view=spaces.Box(0, 255, (7, 7, 3), np.uint8), table=spaces.Box(0, 1000, (3, 10, 10))
        )

    plan = resolve(Codes, {})
    assert (plan.config.model, plan.network.pieces) == ("mlp", ())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda obs: {"camera": obs["camera"].T}, "but its space is"),
        (lambda obs: {"camera": obs["camera"] / 255}, "but its space is"),
        (lambda obs: {"rest": (np.array([np.nan]), *obs["rest"][1:])}, "NaN"),
    ],
)
def test_a_part_that_does_not_fit_is_named(run, change, words):
    def env():
        return TransformObservation(Glance(), lambda obs: obs | change(obs), None)

    assert words in error_of(collect, env)
    assert words in error_of(yimpala.load(run).act, env().reset(seed=0)[0])
