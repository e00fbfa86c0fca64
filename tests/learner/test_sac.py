import gymnasium
import numpy as np
import pytest
import toy_envs
from helpers import assert_adds_up, error_of, metrics, started, wait_until

import yimpala
from yimpala.learner.client import Client
from yimpala.policy.layers.layer_norm import LayerNorm
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.storage.folder import RunFolder

SMALL = {"algo": "sac", "hidden": (32, 32), "sample_size": 64, "warmup": 64, "batch_size": 64}


@pytest.fixture
def sac(train):
    return lambda env="Pendulum-v1", **options: train(env, **SMALL | options)


def resume(run, steps):
    return yimpala.resume(run, steps=steps, progress=False).summary


@pytest.mark.parametrize(("terminates", "steps_ahead"), [(True, 1), (False, 2)])
def test_one_state_reaches_its_optimum_and_a_time_limit_bootstraps(sac, terminates, steps_ahead):
    options = {"gamma": 0.5, "lr": 3e-3, "normalize_rewards": False, "mode": "sync", "steps": 6000}
    result = sac("toy_envs:Aim-v0", env_args={"terminates": terminates}, **options)
    policy, last = yimpala.load(result), metrics(result)[-1]
    assert policy.act([1.0]) == pytest.approx([1, 0.5], abs=0.12)
    assert last["entropy"] == pytest.approx(-2, abs=0.2)
    # After the best action come sampled ones, each with its entropy bonus.
    soft = result.summary["mean_return"] / result.summary["mean_length"] - 2 * last["temperature"]
    assert policy.value([1.0]) == pytest.approx(1 + (steps_ahead - 1) * soft, abs=0.1)


@pytest.mark.parametrize(("options", "norms"), [({}, 2), ({"layer_norm": False}, 0)])
def test_the_policy_and_the_critics_are_normalised_unless_told_otherwise(options, norms):
    [network] = resolve("Pendulum-v1", {"algo": "sac"} | options).networks
    for mlp in (*network.parts, *network.critics):
        assert sum(isinstance(layer, LayerNorm) for layer in mlp.hidden.layers) == norms


def test_actors_are_sent_no_critic(sac, monkeypatch):
    sent, publish = set(), Client.publish

    def counting(services, weights):
        sent.update(len(policy.params) for policy in weights.policies)
        publish(services, weights)

    monkeypatch.setattr(Client, "publish", counting)
    sac(steps=1)
    assert sent == {(3 + 1) * 32 + 33 * 32 + 33 * 2 + 2 * 2 * 32}  # and two layers' norms


@pytest.mark.parametrize(("actors", "ratio"), [(1, 2), (16, 0.3)])
def test_async_holds_the_replay_ratio_and_reports_lag_and_age_apart(sac, actors, ratio):
    summary = sac(actors=actors, replay_ratio=ratio, steps=2000).summary
    assert summary["gradient_steps"] == int(ratio * (summary["env_steps"] - 64))
    assert summary["collected_steps"] - summary["env_steps"] <= 3 * 64
    assert summary["replay"]["samples"] == 64 * summary["gradient_steps"]
    assert summary["staleness"]["mean"] < 3 < summary["replay"]["staleness"]["mean"]
    assert_adds_up(summary)


def test_sync_is_exact_across_threads_and_a_resume_from_an_older_checkpoint(sac):
    options = {"mode": "sync", "replay_size": 300, "sample_size": 200, "replay_ratio": 0.3}
    whole = sac(steps=1280, learner_threads=1, **options).summary["weights_sha256"]
    half = sac(steps=640, learner_threads=3, checkpoint_seconds=1e-6, **options)
    newest, *_ = RunFolder(half).checkpoint_files()
    newest.write_bytes(b"damaged")
    assert resume(half, 1280)["weights_sha256"] == whole
    # Each checkpoint wrote its 64 new steps, and only what three of them list is left.
    sizes = [file.stat().st_size for file in (half.path / "replay").iterdir()]
    assert (len(sizes), max(sizes) < 1.1 * min(sizes)) == (5 + 2, True)


def test_the_buffer_survives_a_kill(sac, tmp_path):
    first = sac(mode="sync", steps=1, checkpoint_seconds=0.02, lr_schedule="constant")
    with started("resume", first.path, "--steps", 1e6):
        wait_until(lambda: len(list((first.path / "replay").iterdir())) > 3)
    steps = RunFolder(first).checkpoint().learner.env_steps + 256
    whole = sac(mode="sync", steps=steps, lr_schedule="constant").summary
    assert resume(first, steps)["weights_sha256"] == whole["weights_sha256"]


def test_a_damaged_part_of_the_buffer_is_named_and_left_out(sac, capsys):
    run = sac(steps=256)
    [file] = (run.path / "replay").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert resume(run, 512)["env_steps"] == 512
    assert "goes on without 256 of its steps" in capsys.readouterr().err
    assert file.exists()


def test_the_policy_serves_every_command(sac, train, tmp_path):
    seen = []
    run = sac(mode="sync", steps=640, on_update=lambda run: seen.append(run.policy.act([1, 0, 0])))
    policy, obs = yimpala.load(run), np.float32([[1, 0, 0], [0, 1, 5]])
    assert (len(seen), seen[-1]) == (10, policy.act(obs[0]))
    scores = [yimpala.evaluate(run, episodes=2, sample=flag)["returns"] for flag in (False, True)]
    assert scores[0] != scores[1]
    assert "Pendulum-v1" in yimpala.view(run, replay=False).html
    again = train(None, init=run, mode="sync", steps=1, lr=1e-12)
    assert yimpala.load(again).act_many(obs) == pytest.approx(policy.act_many(obs), abs=0.01)
    assert metrics(again)[0]["temperature"] == pytest.approx(0.1)

    runtime = pytest.importorskip("onnxruntime")
    yimpala.export(run, onnx=tmp_path / "a.onnx")
    actions, values = runtime.InferenceSession(tmp_path / "a.onnx").run(
        ["action", "value"], {"obs": obs}
    )
    assert actions == pytest.approx(policy.act_many(obs), abs=1e-4)
    assert values == pytest.approx(list(map(policy.value, obs)), rel=1e-3)


class Unbounded(toy_envs.Aim):
    action_space = gymnasium.spaces.Box(0, np.inf, (2,))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "sac is for Box actions"),
        (Unbounded, {}, "needs bounds on both sides"),
        ("Pendulum-v1", {"recurrent": 8}, "does not work with --recurrent"),
        ("Pendulum-v1", {"entropy_cost": 0}, "its first temperature"),
        ("Pendulum-v1", {"hindsight": True, "n_step": 2}, "an --n-step above 1"),
        ("Pendulum-v1", {"replay_size": 1e12, "steps": 1e12}, "replay"),
    ],
)
def test_what_cannot_work_is_refused(sac, env, options, message):
    error = error_of(sac, env, **options)
    assert error.startswith("InputError")
    assert message in error
