import itertools
import json
import resource

import numpy as np
import pytest
from feature_envs import Flat
from helpers import assert_adds_up, cli, metrics, started, wait_until

import yimpala
from yimpala.policy.model import Model
from yimpala.trainer.storage.folder import RunFolder


def resume(run, env=None, **stops):
    return yimpala.resume(run, env, progress=False, **stops)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algo"),
    [("CartPole-v1", "impala"), ("Pendulum-v1", "ppo"), ("CartPole-v1", "reinforce")],
)
def test_a_resumed_run_equals_an_unbroken_one(train, env, algo):
    options = {"algo": algo, "mode": "sync", "batch_size": 1024}
    first = train(env, steps=400_000, callback=lambda row: row["updates"] == 20, **options)
    steps = [row["env_steps"] for row in metrics(first)]
    whole, half = train(env, steps=steps[19], **options), train(env, steps=steps[9], **options)
    assert (half.summary["updates"], whole.summary["updates"]) == (10, 20)
    joined = resume(half, steps=steps[19])
    assert joined.summary["weights_sha256"] == whole.summary["weights_sha256"]
    keys = ("updates", "env_steps", "gradient_steps", "mean_return", "lr", "value_loss", "entropy")
    ours, theirs = ([[row[key] for key in keys] for row in metrics(run)] for run in (joined, whole))
    assert ours == theirs
    assert_adds_up(joined.summary)


def test_what_was_queued_is_booked_as_lost(train):
    first = train(steps=20_000, epochs=20)
    second = resume(first, steps=40_000)
    assert second.summary["samples"]["lost"] == first.summary["samples"]["unconsumed"] > 0
    assert second.summary["train_seconds"] > first.summary["train_seconds"]
    assert_adds_up(second.summary)


def test_a_finished_run_stays_as_it_is(train):
    first = train(steps=5000)
    assert resume(first).summary["weights_sha256"] == first.summary["weights_sha256"]


@pytest.mark.parametrize("damage", [lambda data: data[:99], lambda data: data[:-1] + b"?"])
def test_a_damaged_checkpoint_falls_back_with_a_warning(train, capsys, damage):
    run = train(mode="sync", batch_size=4096, steps=10 * 4096, checkpoint_seconds=1e-6)
    files = sorted((run.path / "checkpoints").iterdir())
    assert len(files) == 3
    files[-1].write_bytes(damage(files[-1].read_bytes()))
    again = resume(run)
    assert f"{files[-1]} is damaged" in capsys.readouterr().err
    assert again.summary["weights_sha256"] == run.summary["weights_sha256"]
    assert [row["updates"] for row in metrics(run)] == list(range(1, 11))


@pytest.mark.slow
def test_a_run_from_a_function_needs_it_again(train):
    import toy_envs

    run = train(toy_envs.OneState, steps=100, actors=1)
    with pytest.raises(yimpala.InputError, match="env="):
        resume(run, steps=5000)
    with pytest.raises(yimpala.InputError, match="other spaces"):
        resume(run, "CartPole-v1", steps=5000)
    assert resume(run, toy_envs.OneState, steps=5000).summary["env_steps"] >= 5000


@pytest.mark.slow
def test_sigkill_loses_only_what_followed_the_checkpoint(tmp_path):
    run = tmp_path / "run"
    arguments = ("CartPole-v1", "--steps", "1e9", "--checkpoint-seconds", 0.2, "--out", run)
    with started("train", *arguments) as process:
        wait_until(lambda: len(list(run.glob("checkpoints/*.msgpack"))) > 2)
        rival = cli("resume", run)
        assert (rival.returncode, "in use" in rival.stderr) == (2, True)
        process.kill()
    saved = RunFolder(run).checkpoint().learner.env_steps
    summary = resume(run, steps=saved + 50_000).summary
    assert_adds_up(summary)
    for a, b in itertools.pairwise(metrics(run)):
        assert 0 < b["updates"] - a["updates"] <= max(0.03 * b["updates"], 2)
        assert b["train_seconds"] > a["train_seconds"]


@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_checkpoints_whole(train):
    run = train(steps=5000)

    def limit():  # writes past this size fail, as they do on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    failed = cli("resume", run.path, "--steps", 20_000, preexec_fn=limit)
    assert failed.returncode == 1
    assert "Cannot write" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert not list(run.path.rglob("*.tmp"))
    again = json.loads(cli("resume", run.path, "--steps", 5000, "--json").stdout)
    assert again["weights_sha256"] == run.summary["weights_sha256"]


def test_solved_is_judged_again_for_a_new_target(train):
    first = train(target_return=15)
    second = resume(first, steps=first.summary["env_steps"] + 1, target_return=400)
    assert (first.summary["solved"], second.summary["solved"]) == (True, False)


NO_REPLAY = {"batch_size": 1024, "replay_share": 0, "mode": "sync"}


def test_a_longer_run_replays_as_little_as_a_new_one_of_its_length(train):
    run = resume(train(Flat, steps=256), Flat, steps=10**6, callback=lambda _: True)
    config = RunFolder(run).config()
    assert (config.replay_share, config.epochs) == (pytest.approx(7 / 8, abs=0.01), 1)


def test_a_longer_run_gets_a_schedule_that_lets_it_learn(train):
    run = train(Flat, budget=4096, lr=0.01, lr_floor=0, **NO_REPLAY)
    longer = resume(run, Flat, steps=8192)
    rates = np.array([row["lr"] for row in metrics(run)]) / 0.01
    assert rates == pytest.approx([3 / 4, 2 / 4, 1 / 4, 0, 3 / 8, 2 / 8, 1 / 8, 0])
    change = {"old": 4096, "new": 8192}
    recorded = {"env_steps": 4096, "options": {"lr_horizon": change, "steps": change}}
    assert (longer.summary["changes"], RunFolder(run).config().lr_horizon) == ([recorded], 8192)
    resume(run, Flat, steps="none", seconds=100, callback=lambda _: True)
    assert metrics(run)[-1]["lr"] == 0.01


@pytest.mark.parametrize("horizon", [1024, 10**6])
def test_a_horizon_that_the_run_had_passed_or_does_not_reach_stays(train, horizon):
    run = train(Flat, steps=4096, lr_horizon=horizon)
    assert RunFolder(resume(run, Flat, steps=8192)).config().lr_horizon == horizon


def test_a_resume_keeps_the_goals_that_it_is_not_given(train, capsys):
    def goals():
        config = RunFolder(run).config()
        return config.steps, config.seconds, config.target_return

    run = train(Flat, steps=10**9, seconds=0.2, target_return=5)
    for stops in ({}, {"seconds": 0.2}, {"steps": 2 * 10**9}):
        assert resume(run, Flat, **stops).summary["updates"] == run.summary["updates"]
        said = capsys.readouterr().err
        assert ("nothing left to train" in said, "give --seconds a larger" in said) == (True, True)
    more = resume(run, Flat, seconds=100, callback=lambda _: True)
    assert (more.summary["updates"] > run.summary["updates"], goals()) == (True, (2e9, 100, 5))


def test_a_solved_run_trains_on_when_given_more_and_keeps_its_target(train, capsys):
    run = train(Flat, target_return=1, **NO_REPLAY)
    assert resume(run, Flat).summary["env_steps"] == 1024
    assert "nothing left to train: it is at its target" in capsys.readouterr().err
    resume(run, Flat, steps=4096, callback=lambda _: True)
    summary = resume(run, Flat).summary
    assert (summary["env_steps"], summary["steps_to_target"]) == (4096, 1024)
    assert RunFolder(run).config().target_return == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "first", "then", "cause"),
    [
        ("Pendulum-v1", {"algo": "sac"}, {"algo": "ppo"}, "act differently"),
        ("Pendulum-v1", {"hidden": (64, 64)}, {"algo": "sac"}, "act differently"),
        ("Pendulum-v1", {"normalize_obs": False}, {"normalize_obs": True}, "normalize_obs"),
        ("feature_envs:CompiledDoors-v0", {"action_mask": True}, {"action_mask": False}, "masks"),
    ],
)
def test_init_acts_as_its_source_did_or_is_refused(train, env, first, then, cause):
    source = train(env, steps=1, **first)
    with pytest.raises(yimpala.InputError, match=cause):
        train(None, init=source, **then)
    kept = train(None, init=source, steps=1, lr=1e-12)
    old, new = (RunFolder(run).policy().for_agent() for run in (source, kept))
    assert old.network == new.network
    mean, scale, _ = old.weights.scaling
    rows = np.float32(mean + np.random.default_rng(0).normal(size=(20, len(mean))) / scale)
    heads, models = old.network.head.outputs, [Model(old.network), Model(new.network)]
    for model, stored in zip(models, (old, new), strict=True):
        model.bind(stored.weights.params, stored.weights.scaling)
    np.testing.assert_allclose(*(x.outputs(rows, None)[:heads] for x in models), atol=1e-3)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"algo": "reinforce"}, {"critic": "shared"}),
        ({"algo": "impala"}, {"algo": "reinforce"}),
        ({"algo": "impala", "normalize_obs": False}, {"algo": "ppo", "critic": "separate"}),
    ],
)
def test_init_starts_from_a_policy_of_any_algorithm(train, first, then):
    source = train(hidden=[24, 8], steps=30_000, mode="sync", **first)
    kept = train(init=source, steps=1, lr=1e-12, mode="sync", **then)
    observations = np.random.default_rng(0).normal(0, 0.1, (200, 4))
    actions = [list(map(yimpala.load(run).act, observations)) for run in (source, kept)]
    assert 0 < np.mean(actions[0]) < 1
    assert np.mean(np.equal(*actions)) > 0.97  # the statistics have seen one more batch
    for options, message in (({"hidden": 8}, "another network"), ({"env": "Acrobot-v1"}, "spaces")):
        with pytest.raises(yimpala.InputError, match=message):
            train(init=source, **options)
