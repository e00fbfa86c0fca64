"""Rules, baselines, held-out data and policy files."""

import json
import random
import shutil

import gymnasium
import numpy as np
import pytest
from helpers import cli_in_process
from scipy import stats
from scoring_envs import Luck, Split, one

import yimpala
from yimpala.trainer.playing import periodic_evaluation
from yimpala.trainer.progress.paired import Paired
from yimpala.trainer.storage.folder import RunFolder

SMALL = {"mode": "sync", "actors": 1, "batch_size": 64, "lr": 0.02}
POLE = "CartPole-v1"


def lean(obs):
    return int(obs[2] + obs[3] > 0)


@pytest.mark.parametrize("source", ["np_random", "part", "legacy", "numpy", "random"])
def test_a_baseline_meets_the_same_luck(source):
    how = {"env_args": {"source": source}, "episodes": 20}
    found = yimpala.evaluate(one, Luck, baseline=lambda _: 0, **how)
    assert found["std_return"] > 10
    assert [found["baseline"][x] for x in ("low", "difference", "high")] == pytest.approx([1] * 3)
    assert found["returns"] == yimpala.evaluate(one, Luck, **how)["returns"]


def test_a_baseline_that_draws_numbers_gets_new_ones_in_each_episode():
    def coin(_):
        return random.randrange(2)

    found = yimpala.evaluate(one, Split, baseline=coin, episodes=400)["baseline"]
    assert found["low"] < 0.5 < found["high"]
    assert found["returns"] == yimpala.evaluate(coin, Split, episodes=400)["returns"]


def test_a_generator_of_the_users_own_is_not_left_reseeded():
    rng = np.random.default_rng(1)

    def make():
        env = Split()
        env.shared = rng
        return env

    yimpala.evaluate(one, make, episodes=3)
    assert rng.random() == np.random.default_rng(1).random()


def test_the_interval_is_students():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 7)).tolist()
    found = Paired.of(ours, theirs)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(ours, theirs).confidence_interval()
    )
    assert Paired.of([3], [1]) == Paired(2, None, None)


def test_a_rule_gets_the_observation_itself_and_a_class_one_episode():
    seen, starts = [], []
    found = yimpala.evaluate(lambda obs: seen.append(obs[0]) or 0, Luck, episodes=5)
    assert found["returns"] == [100 * luck for luck in seen]

    class Counts:
        def __init__(self):
            starts.append(0)

        def __call__(self, obs):
            starts[-1] += 1
            return 0

    found = yimpala.evaluate(Counts, POLE, episodes=40)
    assert sorted(starts) == sorted(found["lengths"])


@pytest.mark.slow
def test_a_rule_can_read_masks_and_play_a_vector():
    found = yimpala.evaluate(lambda _, mask: mask.argmax(), "Taxi-v4", episodes=3)
    assert found["returns"] == [-200] * 3  # an illegal move would cost 10
    vector = yimpala.evaluate(lean, lambda: gymnasium.make_vec(POLE, 3), baseline="random")
    assert vector["baseline"]["low"] > 300


@pytest.mark.parametrize(
    ("rule", "env", "message"),
    [
        (lambda _: 2, POLE, "chose 2, which is not in Discrete"),
        (lambda _: None, POLE, "chose None"),
        (lambda _: [0, 0], "Pendulum-v1", "is not in Box"),
        (lambda _: np.nan, "Pendulum-v1", "chose nan"),
        (lambda _, mask: mask.argmin(), "Taxi-v4", "its mask forbids"),
        (
            lambda obs: obs["x"],
            POLE,
            "the rule failed, in line .* of test_baselines.py: IndexError",
        ),
        (one, None, "name an environment"),
        ("scoring_envs:two", POLE, "Cannot find the rule"),
        (3, POLE, "no function"),
    ],
)
def test_a_bad_rule_is_named(rule, env, message):
    with pytest.raises(yimpala.InputError, match=message):
        yimpala.evaluate(rule, env)


def test_a_rule_is_recorded_and_cloned(tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    recorded = yimpala.record(lean, POLE, dataset="lean-v0", episodes=5, progress=False)
    clone = yimpala.pretrain("lean-v0", out=tmp_path / "a", episodes=5, epochs=30, progress=False)
    assert min(recorded["mean_return"], clone.summary["mean_return"]) > 300


def test_a_dataset_keeps_the_arguments_of_an_environment_with_no_spec(tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    how = {"episodes": 20, "progress": False}
    yimpala.record(lambda _: 0, "scoring_envs:Split", dataset="a-v0", env_args={"wanted": 0}, **how)
    clone = yimpala.pretrain("a-v0", "scoring_envs:Split", out=tmp_path / "a", epochs=3, **how)
    assert clone.summary["mean_return"] == 1


@pytest.mark.slow
def test_a_short_run_gets_all_its_evaluations(train, monkeypatch):
    monkeypatch.setattr(periodic_evaluation, "_CATCH_UP_SECONDS", 200)
    run = train(Split, eval_env_args={"wanted": 0}, steps=64 * 20, **SMALL)
    assert [x.env_steps for x, _ in RunFolder(run).evaluations()] == list(range(64, 1281, 64))

    def test_days(wanted=1):
        return Split(wanted)

    assert "held_out" in yimpala.evaluate(run, Split)
    assert "held_out" not in yimpala.evaluate(run, test_days)


@pytest.mark.slow
def test_held_out_data_scores_a_run_and_chooses_its_best(train, tmp_path):
    run = train("scoring_envs:Split", eval_env_args={"wanted": 0}, steps=4000, **SMALL)
    assert run.summary["mean_return"] > 0.9
    assert run.summary["last_eval"]["mean_return"] == 0
    found = json.loads(
        cli_in_process("eval", run.path, "--baseline", "scoring_envs:one", "--json").stdout
    )
    assert (found["held_out"], found["mean_return"]) == ({"wanted": 0}, 0)
    assert found["baseline"]["mean_return"] == 0
    trained = yimpala.evaluate(run, training_env=True, baseline="random")
    yimpala.evaluate(run, env_args={"wanted": 2}, baseline=lambda _: 0)
    assert (trained["mean_return"], "held_out" in trained) == (1, False)
    page = yimpala.view(run, replay=False).html
    how = "over 100 episodes with the likeliest actions, the last policy"
    assert f"On held-out data (wanted=0), {how} differs from scoring_envs:one" in page
    assert f"On training data, {how} beats random:" in page
    assert f"On other data (wanted=2), {how} differs from the rule" in page


@pytest.mark.parametrize(
    ("held_out", "message"),
    [
        ({"size": 2}, "With --eval-env-arg size=2"),
        ({"x": 1}, "x=1"),
        ({"wanted": 1}, "nothing out"),
    ],
)
def test_bad_held_out_data_is_refused_at_once(train, held_out, message):
    with pytest.raises(yimpala.InputError, match=message):
        train(Split, env_args={"wanted": 1}, eval_env_args=held_out)


@pytest.mark.slow
def test_a_comparison_is_on_held_out_data_and_takes_a_baseline_later(tmp_path):
    how = {"vary": {"lr": [0.02, 0.03]}, "eval_env_args": {"wanted": 0}, "steps": 2000, "seeds": 2}
    how |= {"out": tmp_path, "progress": False, "mode": "sync", "actors": 1, "batch_size": 64}
    first = yimpala.benchmark("compare", Split, jobs=1, **how).summary
    assert {trial["figures"]["final_score"] for trial in first["trials"]} == {0}
    assert first["comparison"]["score"] is None
    shutil.rmtree(tmp_path / first["best_run"] / "checkpoints")
    written = (tmp_path / first["best_run"] / "summary.json").read_bytes()
    found = yimpala.benchmark("compare", Split, jobs=1, baseline=lambda _: 0, **how).summary
    assert found["baseline"]["differences"]["lr=0.02"] == {
        "difference": -1,
        "low": None,
        "high": None,
    }
    assert "differs from the rule by -1. There is no interval" in found["findings"][1]
    assert (tmp_path / first["best_run"] / "summary.json").read_bytes() == written


@pytest.mark.slow
def test_a_saved_policy_opens_alone(train, tmp_path):
    run, file = train(steps=1, recurrent=8), tmp_path / "away" / "agent.msgpack"
    file.parent.mkdir()
    (file.parent / "config.toml").write_text("[project]")
    expected = yimpala.evaluate(run, episodes=16)["returns"]
    yimpala.load(run).save(file)
    with pytest.raises(yimpala.InputError, match=r"must end in \.msgpack"):
        yimpala.load(run).save(tmp_path / "agent.zip")
    shutil.rmtree(run)
    assert yimpala.evaluate(file, POLE, episodes=16)["returns"] == expected
    assert yimpala.evaluate(yimpala.load(file), POLE, episodes=16)["returns"] == expected


def test_a_games_policy_is_saved_for_its_agent_and_has_a_baseline(train, tmp_path):
    pytest.importorskip("mpe2")
    run = train("mpe2.simple_spread_v4:parallel_env", central_critic=True, steps=1, actors=1)
    policy = yimpala.load(run, agent="agent_1")
    policy.save(tmp_path / "a.msgpack")
    obs = np.linspace(-1, 1, policy.observation_space.shape[0])
    saved = yimpala.load(tmp_path / "a.msgpack")
    assert saved.probabilities(obs).tolist() == policy.probabilities(obs).tolist()
    assert yimpala.evaluate(run, baseline=run, episodes=3)["baseline"]["high"] == 0
