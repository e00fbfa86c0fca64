import functools

import gymnasium
import naive
import numpy as np
import pytest
from feature_envs import CompiledDoors, Doors
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import FIXED_BY_STEPS, cli_in_process, collect, error_of

import yimpala
from yimpala.actors.playing.episodes import play
from yimpala.actors.playing.series import Series
from yimpala.policy.spaces import action_layout
from yimpala.policy.weights import PolicyWeights, Weights
from yimpala.trainer.storage.folder import RunFolder


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "reinforce"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("multi", [False, True])
@pytest.mark.parametrize("place", ["obs", "info", "method"])
def test_only_legal_actions_are_drawn_and_each_row_keeps_its_mask(place, multi, mode, algo):
    one = functools.partial(Doors, place, multi)  # which asserts that they are legal
    env = one if mode is None else lambda: SyncVectorEnv([one] * 3, autoreset_mode=mode)
    plan, params, trajectories = collect(env, 6, algo=algo, envs_per_actor=3, action_mask=True)
    net, groups = plan.network, action_layout(plan.task.action_space).groups
    for steps in (trajectory.by_policy[0] for trajectory in trajectories):
        given = steps.obs, steps.actions, steps.masks
        expected, _ = naive.log_prob_and_entropy(net, groups, params, *given)
        np.testing.assert_allclose(steps.log_probs, expected, atol=1e-5)
    scaling = np.array([[0], [1], [np.inf]]).repeat(net.inputs, 1)
    policy = plan.policy(Weights((PolicyWeights(0, params, scaling, 1.0),)))
    for sample in (False, True):
        series = Series(20, 0, max_steps=3, sample=sample, copies=2)
        assert len(list(play(plan.task, policy, series))) == 20


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync", "pipelined", "async"])
@pytest.mark.parametrize("algo", ["impala", "ppo", "reinforce"])
def test_a_compiled_environment_gives_masks_too(train, mode, algo):
    result = train(
        "feature_envs:CompiledDoors-v0", action_mask=True, algo=algo, mode=mode, steps=6000
    )
    assert result.summary["native"]
    assert result.summary["mean_return"] == pytest.approx(result.summary["mean_length"])
    score = yimpala.evaluate(result, episodes=30)
    assert score["returns"] == score["lengths"]


@pytest.mark.slow
def test_a_masked_policy_acts_exports_and_records(train, tmp_path, monkeypatch):
    options = {"env_args": {"place": "obs"}, "frame_stack": 2, "steps": 6000}
    result = train("feature_envs:Doors-v0", action_mask=True, **options)
    assert result.summary["actor_restarts"] == 0
    policy, masks = yimpala.load(result), np.int8([[1, 0, 1, 0], [1, 1, 0, 0], [0, 1, 0, 1]])
    seen = [{"t": np.ones((2, 1), "f"), "action_mask": np.stack([masks[0], m])} for m in masks]
    chosen = policy.act_many(seen)
    assert [policy.act(obs) for obs in seen] == chosen.tolist()
    assert masks[range(3), chosen - 1].all()
    assert policy.act(seen[0], [True, False, False, False]) == 1
    chances = policy.probabilities(seen[0])
    assert (chances[[1, 3]].tolist(), chances.sum()) == ([0, 0], pytest.approx(1))

    runtime = pytest.importorskip("onnxruntime")
    yimpala.export(result, onnx=tmp_path / "a.onnx", named_inputs=True)
    feed = {key: np.stack([obs[key] for obs in seen]) for key in seen[0]}
    [actions] = runtime.InferenceSession(tmp_path / "a.onnx").run(
        ["action"], feed | {"mask": masks < 1}
    )
    assert (masks[range(3), actions - 1] == 0).all()
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert (
        yimpala.record(result, dataset="doors-v0", sample=True, progress=False)["episodes"] == 100
    )


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (functools.partial(Doors, spoil=[0, 0, 0, 0]), "leaves no legal action"),
        (functools.partial(Doors, spoil=[1, 1, 1]), "wrong shape. For Discrete(4, start=1)"),
        (functools.partial(Doors, spoil=[0, -np.inf, 0, 0]), "holds -inf"),
        (functools.partial(Doors, spoil="1111"), "wrong shape"),
        (functools.partial(Doors, multi=True, spoil=[1, 1, 1, 1, 0, 0]), "in choice 1"),
        (functools.partial(Doors, "nowhere"), "needs a mask after each reset"),
        ("CartPole-v1", "needs a mask after each reset"),
        ("Pendulum-v1", "for discrete actions"),
    ],
)
def test_a_bad_mask_is_named(env, words):
    said = error_of(collect, env, action_mask=True)
    assert said.startswith("InputError")
    assert words in said


def test_a_compiled_mask_must_leave_an_action():
    class Shut(CompiledDoors):
        @staticmethod
        def action_mask(state, mask):
            mask[:] = state[0] < 3

    assert "leaves no legal action" in error_of(collect, Shut, action_mask=True)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Taxi-v4", "feature_envs:CompiledDoors-v0"])
def test_a_mask_that_is_not_heeded_is_mentioned_once(env, tmp_path):
    done = cli_in_process("train", env, "--steps", 1, "--actors", 2, "--out", tmp_path)
    assert done.stderr.count("give --action-mask") == 1


def test_a_masked_policy_refuses_to_act_without_a_mask_and_resumes_bit_for_bit(train):
    options = {"env": "feature_envs:CompiledDoors-v0", "action_mask": True, "mode": "sync"}
    options |= FIXED_BY_STEPS
    whole, half = train(steps=8192, **options), train(steps=4096, **options)
    resumed = yimpala.resume(half, steps=8192, progress=False)
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]
    with pytest.raises(yimpala.InputError, match="trained with action masks"):
        yimpala.load(whole).act([1])


def test_a_mask_reaches_through_wrappers():
    env = functools.partial(Doors, "method")
    _, _, [found] = collect(lambda: gymnasium.wrappers.TimeLimit(env(), 2), action_mask=True)
    assert 0.2 < found.by_policy[0].masks.mean() < 0.6


def test_a_failure_on_an_illegal_action_names_the_forgotten_flag(tmp_path):
    options = {"out": tmp_path, "actors": 1, "max_restarts": 0, "progress": False}
    last_line = error_of(yimpala.train, Doors, **options).splitlines()[-1]
    assert "a shut door" in last_line
    assert "give --action-mask" in last_line
    again = error_of(yimpala.train, Doors, action_mask=True, **options)
    assert "delete this one, whose run failed before its first update" in again


@pytest.mark.slow
@pytest.mark.parametrize("place", ["info", "obs", "method"])
def test_a_dataset_keeps_its_masks_and_the_clone_heeds_them(train, tmp_path, monkeypatch, place):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    run = train(
        "feature_envs:Doors-v0", env_args={"place": place}, action_mask=True, steps=1, actors=1
    )
    yimpala.record(run, dataset="doors-v0", episodes=20, sample=True, progress=False)
    for episode in minari.load_dataset("doors-v0").iterate_episodes():
        masks = episode.infos["action_mask"]
        assert masks[np.arange(len(episode)), episode.actions - 1].all()
        assert masks[0].sum() <= 2
    options = {"env_args": {"place": place}, "epochs": 1, "episodes": 9, "progress": False}
    clone = yimpala.pretrain("doors-v0", "feature_envs:Doors-v0", out=tmp_path / "b", **options)
    assert RunFolder(clone).policy().policies[0].network.head.masked
    assert clone.summary["mean_return"] > 0
