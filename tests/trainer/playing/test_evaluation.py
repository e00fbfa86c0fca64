"""Evaluation plays what it is asked to, and its numbers are the environment's."""

import json
import math
import os
import pickle
import random
import shutil
import subprocess
import sys

import faulty_envs
import gymnasium
import numpy as np
import pytest
from feature_envs import Levels
from helpers import (
    RELEASES,
    WITH_TOYS,
    cli,
    cli_in_process,
    error_of,
    finishes,
    started,
)

import yimpala
from yimpala.actors.collector import Collector
from yimpala.core.codec import decode
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.resolving import resolve

SMALL = {"batch_size": 600, "unroll": 30, "envs_per_actor": 10}

TINY = {"steps": 1, "actors": 1, "batch_size": 4, "unroll": 4}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It pays 10 a step, clipped to 2, for 5 steps. It fits any environment made of `OneState`."""
    options = {"env_args": {"reward": 10}, "wrappers": ["ClipReward(max_reward=2)"]} | TINY
    out = tmp_path_factory.mktemp("evaluation") / "run"
    return yimpala.train("toy_envs:OneState-v0", out=out, progress=False, **options).path


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation") / "plain"
    options = {"hang_seconds": 6, "progress": False} | TINY
    return yimpala.train("faulty_envs:Broken-v0", out=out, **options).path


@pytest.mark.slow
def test_stored_arguments_stay_with_the_runs_own_environment(train):
    def stand_in(reward=1):
        return gymnasium.make("OneState-v0", reward=reward)

    run = train("toy_envs:OneState-v0", env_args={"reward": 10}, **TINY)
    envs = (None, "OneState", stand_in, "faulty_envs:Generous-v0")
    assert [yimpala.evaluate(run, env)["mean_return"] for env in envs] == [50, 50, 50, 150]
    again = train("faulty_envs:Generous-v0", config=run.path / "config.toml", steps=800)
    assert again.summary["mean_return"] == 150
    resumed = yimpala.resume(run, "faulty_envs:Generous-v0", steps=800, progress=False)
    assert resumed.summary["mean_return"] == yimpala.evaluate(run)["mean_return"] == 150


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "score", "wrappers"),
    [
        ("", 10, ["ClipReward"]),
        ("--no-wrappers", 50, []),
        ("--no-wrappers --env-arg reward=3 --sample --envs 2", 15, []),
        ("--no-wrappers --env faulty_envs:Generous-v0", 150, []),
        ("--wrapper ClipReward(max_reward=1)", 5, ["ClipReward"] * 2),
    ],
)
def test_eval_changes_the_environment_and_names_what_changes_rewards(run, flags, score, wrappers):
    done = cli_in_process("eval", run, "--episodes", 3, "--json", *flags.split())
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found.get("returns"), found.get("lengths")) == ([score] * 3, [5] * 3)
    assert (found["mean_length"], found["reward_wrappers"]) == (5, wrappers)


def test_a_clipped_score_is_called_so(run):
    assert "as ClipReward changes them" in cli_in_process("eval", run, "--episodes", 1).stdout


def test_record_changes_the_environment_too(run, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    flags = (
        "--env",
        "faulty_envs:Generous-v0",
        "--env-arg",
        "max_episode_steps=2",
        "--no-wrappers",
    )
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    done = cli_in_process("record", run, "--dataset", "a-v0", "--episodes", 2, "--json", *flags)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["mean_return"] == 60


@pytest.mark.slow
def test_sampling_differs_from_the_likeliest_and_repeats(train):
    run = train(steps=1)
    greedy, *sampled = (
        json.loads(cli("eval", run.path, "--json", *flags).stdout or "{}").get("returns")
        for flags in ([], ["--sample"], ["--sample"])
    )
    assert greedy != sampled[0] == sampled[1]


@pytest.mark.slow
@pytest.mark.parametrize(("count", "episodes"), [(1000, 100), (2, 100), (3, 12), (5, 20)])
def test_each_episode_resets_once_so_scenarios_come_evenly(plain, count, episodes):
    score = yimpala.evaluate(plain, lambda: faulty_envs.Scenarios(count), episodes=episodes)
    assert score["mean_return"] == (min(count, episodes) - 1) / 2


def test_several_copies_each_play_their_share_in_order(plain):
    score = yimpala.evaluate(plain, faulty_envs.Scenarios, episodes=8, envs=3)
    assert score["returns"] == [0, 0, 0, 1, 1, 1, 2, 2]
    assert score["lengths"] == [1, 1, 1, 2, 2, 2, 1, 1]


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_a_vector_plays_each_scenario_once(plain, mode):
    def vector():
        return gymnasium.vector.SyncVectorEnv([faulty_envs.Scenarios] * 2, autoreset_mode=mode)

    assert yimpala.evaluate(plain, vector, episodes=8)["mean_return"] == 1.5


def test_by_default_one_copy_exists_at_a_time(plain, tmp_path):
    yimpala.evaluate(plain, lambda: faulty_envs.Broken(log=tmp_path / "log"), max_steps=2)
    assert (tmp_path / "log").read_text().split() == ["made", "closed"] * 2


def test_a_stock_environment_gets_no_more_copies_than_an_actor_held(train):
    made = []
    run = train(steps=1, envs_per_actor=3, batch_size=96)
    yimpala.evaluate(run, lambda: made.append(1) or gymnasium.make("CartPole-v1"))
    assert len(made) == 1 + 3


@pytest.mark.parametrize("what", ["observation", "reward"])
def test_a_nan_in_evaluation_is_named(plain, what):
    said = error_of(
        yimpala.evaluate, plain, lambda: faulty_envs.Broken(f"nan {what}", 3), max_steps=9
    )
    assert said.startswith("RunError")
    assert f"{what} that is NaN" in said


@pytest.mark.slow
def test_a_nan_score_does_not_freeze_the_best_policy(train, capfd, tmp_path):
    def env(env_index):
        """The first evaluation alone meets a NaN."""
        if first := env_index > 0 and not (tmp_path / "made").exists():
            (tmp_path / "made").touch()
        return gymnasium.wrappers.TimeLimit(faulty_envs.Broken("nan reward" * first, 90), 100)

    options = TINY | {"steps": 40, "eval_every": 4, "eval_episodes": 1, "max_restarts": 1}
    best = train(env, mode="sync", **options).summary["best_eval"]
    assert best["env_steps"] > 4
    assert math.isfinite(best["mean_return"])
    assert "reward that is NaN" in capfd.readouterr().err


def test_json_output_has_no_bare_nan():
    script = "from yimpala.console import perform; perform(lambda _: {'a': [float('nan')]}, True)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b'{"a": [null]}\n'


def test_a_compiled_environment_is_trained_on_the_observations_it_is_scored_on():
    plan = resolve("faulty_envs:OneHot-v0", {"actors": 1, "batch_size": 7, "unroll": 7})
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    steps = decode(collector.collect(None).payload, Trajectory).by_policy[0]
    stock = gymnasium.make("OneHot-v0")
    seen = [stock.reset()[0], *(stock.step(0)[0] for _ in range(5))]
    np.testing.assert_array_equal([*steps.obs[:5], steps.final_obs[0]], seen)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["faulty_envs:Global-v0", "faulty_envs:CompiledGlobal-v0"])
def test_global_generators_are_seeded_and_the_callers_left_alone(train, env):
    def states():
        return random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    before = states()
    runs = [train(env, mode="sync", steps=600, batch_size=64, seed=seed) for seed in (0, 0, 1)]
    first, again, other = (run.summary["weights_sha256"] for run in runs)
    assert first == again != other
    first, again, other = (yimpala.evaluate(runs[0], episodes=2, seed=n) for n in (0, 0, 1))
    assert first == again != other
    assert states() == before


@pytest.mark.slow
@pytest.mark.parametrize("place", ["make", "reset", "step"])
def test_a_hang_in_eval_is_announced_and_ends_at_the_limit(plain, place):
    with started("eval", plain, "--env-arg", f"fault=hang in {place}") as process:
        assert finishes(process, 40) == 1
        notice, error = process.stderr.read().splitlines()
    assert notice.startswith("Waiting for")
    assert "After 6 s" in notice
    assert "The environment hung" in error


@pytest.mark.slow
def test_eval_imports_no_model_that_the_config_does_not_name(tmp_path):
    pytest.importorskip("torch")
    run = shutil.copytree(RELEASES / "0.1.0/torch", tmp_path / "run")
    (tmp_path / "alone").mkdir()
    alone = shutil.copy(run / "policy.msgpack", tmp_path / "alone")
    (tmp_path / "pinned.py").write_text("open('imported', 'w').close()")
    config = run / "config.toml"
    config.write_text(config.read_text().replace("pinned:Model", "mlp"))
    variables = WITH_TOYS | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    for command in ("eval run", "export run --onnx a.onnx", "report run"):
        done = cli(*command.split(), cwd=tmp_path, env=variables)
        assert not (tmp_path / "imported").exists()
        assert "would import pinned:Model" in done.stderr
    assert yimpala.load(alone).act([0] * 4) == yimpala.load(tmp_path / "alone").act([0] * 4)


@pytest.mark.slow
def test_sampling_is_suggested_where_the_likeliest_actions_get_stuck(train, capsys):
    class Alternating(Levels):
        def step(self, action):
            reward, self.last = float(action != getattr(self, "last", action)), action
            return np.float32([0]), reward, *super().step(action)[2:]

    result = train(Alternating, steps=1200, **SMALL)
    yimpala.evaluate(result, Alternating, sample=True)
    assert "--sample" not in capsys.readouterr().err
    yimpala.evaluate(result, Alternating)
    assert "try --sample" in capsys.readouterr().err
