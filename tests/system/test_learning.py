"""The whole loop, on tasks with known answers. `sync` makes each test repeat exactly."""

import functools
import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import toy_envs
from feature_envs import Board
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from helpers import LITTLE_REPLAY, metrics

import yimpala
from yimpala.trainer.progress.returns import Episodes, ReturnWindow

SAC = {"algo": "sac", "hidden": (32, 32), "sample_size": 64, "steps": 2000}

ALGOS = ["impala", "reinforce", "ppo"]


def f32(*values):
    return np.array(values, np.float32)


PLAIN = (spaces.Box(-1, 1, (1,)), [f32(-1), f32(1)])
FAR = (spaces.Box(0, 1e6, (2,)), [f32(5000, 70000), f32(5001, 70000)])
NESTED = (
    spaces.Dict(
        {
            "b": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
            "a": spaces.Text(2, charset="xy"),
        },
    ),
    [{"b": (np.int8([0, n]), np.array([1, 2 * n])), "a": "xy"[n]} for n in (0, 1)],
)
TASKS = {
    "discrete": (spaces.Discrete(2, start=7), [7, 8], spaces.Discrete(3, start=-1), [-1, 1]),
    "multi-discrete": (*NESTED, spaces.MultiDiscrete([3, 2], start=[5, 0]), [[5, 1], [7, 0]]),
    "multi-binary": (*PLAIN, spaces.MultiBinary([2, 1]), [[[0], [1]], [[1], [0]]]),
    "box": (*FAR, spaces.Box(f32([100, -1]), f32([200, np.inf])), [f32([120, 1]), f32([180, 0])]),
}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("kind", TASKS)
def test_every_algorithm_learns_every_kind_of_space(train, kind, algo):
    env = functools.partial(toy_envs.Match, *TASKS[kind])
    # Clipping biases a Gaussian's mean until its noise has had time to shrink.
    sizes = {"steps": 40_000 if kind == "box" else 8000, "batch_size": 256, "envs_per_actor": 8}
    sizes |= {"unroll": 32}
    if algo == "reinforce":  # its trajectory is one step of each environment here
        sizes |= {"envs_per_actor": 128, "batch_size": 128}
    result = train(env, algo=algo, mode="sync", actors=1, **sizes)
    assert yimpala.evaluate(result, env)["mean_return"] > 0.9
    policy = yimpala.load(result)
    assert (policy.observation_space, policy.action_space) == TASKS[kind][::2]
    for obs in TASKS[kind][1]:
        assert policy.action_space.contains(policy.act(obs))
        assert policy.action_space.contains(policy.act(obs, sample=True))


@pytest.mark.parametrize(
    "options",
    [{}, {"algo": "reinforce", "hidden": 32, "activation": "relu"}, {"algo": "ppo"}],
    ids=ALGOS,
)
def test_cartpole_is_solved(train, options):
    result = train(mode="pipelined", **options)
    assert result.summary["solved"]
    assert result.summary["steps_to_target"] == result.summary["env_steps"]
    assert yimpala.evaluate(result, episodes=16)["mean_return"] >= 475


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "ppo"])
def test_a_time_limit_is_bootstrapped_through(train, algo):
    options = {"steps": 100_000, "budget": 100_000, "batch_size": 512, "replay_share": 0}
    result = train("OneState-v0", algo=algo, gamma=0.9, mode="sync", actors=1, **options)
    assert yimpala.load(result).value(f32(1)) == pytest.approx(10, abs=0.1)
    assert result.summary["mean_return"] == 5


@pytest.mark.slow
def test_stale_samples_do_not_derail_a_gaussian_policy(train):
    result = train("Pendulum-v1", algo="impala", mode="pipelined", lag=1, steps=1e5)
    assert result.summary["mean_return"] > -300


def test_at_staleness_0_the_importance_ratio_is_1(train):
    rows = metrics(train("Pendulum-v1", algo="ppo", mode="sync", rho_clip=9, steps=20_000))
    assert [row["mean_rho"] for row in rows] == pytest.approx([1] * len(rows), abs=1e-5)
    assert all(row["kl"] > 0 and 0 <= row["clip_fraction"] < 1 for row in rows)
    assert rows[-1]["explained_variance"] > 0


@pytest.mark.slow
def test_a_normalised_policy_acts_the_same_in_a_new_process(train):
    result = train(functools.partial(toy_envs.Match, *TASKS["box"]), steps=2000, actors=1)
    observations = np.random.default_rng(0).normal([5000, 70000], 1, (50, 2)).tolist()
    script = (
        "import json, sys, yimpala; policy = yimpala.load(sys.argv[1]);"
        "print([policy.act(obs).tolist() for obs in json.load(sys.stdin)]);"
        "assert 'yr' not in sys.modules"
    )
    command = [sys.executable, "-c", script, result.path]
    theirs = json.loads(subprocess.check_output(command, input=json.dumps(observations).encode()))
    assert theirs == [yimpala.load(result).act(obs).tolist() for obs in observations]
    assert len({str(action) for action in theirs}) > 10


@pytest.mark.slow
def test_an_environment_that_never_ends_is_ordinary(train):
    result = train("Endless-v0", steps=3000, actors=1)
    assert (result.summary["mean_return"], result.summary["solved"]) == (None, False)
    assert yimpala.evaluate(result, episodes=2, max_steps=30)["mean_return"] == 30


def test_the_mean_return_is_over_whole_batches():
    window = ReturnWindow(100)
    window.add(Episodes.of(np.full((99, 2), 500.0), [], 1))
    window.add(Episodes.of(np.array([[0.0, 1]] * 100 + [[500.0, 3]] * 100), [], 2))
    assert (window.recent(1).mean_return, window.recent(1).mean_length) == (250, 2)


@pytest.mark.slow
def test_a_vector_of_subprocesses_trains_and_ends_its_own_episodes(train):
    def env():
        return gymnasium.make_vec("Pendulum-v1", 2, "async", max_episode_steps=400)

    result = train(env, steps=2000, actors=1)
    assert result.summary["episodes"] > 0
    whole, cut = (yimpala.evaluate(result, env, episodes=2, max_steps=n) for n in (None, 200))
    assert whole["mean_return"] < cut["mean_return"] < 0


@pytest.mark.slow
def test_a_function_that_asks_for_a_seed_gets_one_for_each_environment(train):
    sizes = {"steps": 100, "envs_per_actor": 4}  # the first batch may be one actor's alone
    result = train(lambda seed: TimeLimit(toy_envs.OneState(reward=seed % 1000), 1), **sizes)
    assert metrics(result)[0]["min_return"] < metrics(result)[0]["max_return"]


def test_changed_rewards_do_not_meet_the_stock_threshold(train):
    summary = train(wrappers=["ClipReward(100, 100)"], steps=5000, actors=1).summary
    assert summary["mean_return"] > summary["target_return"] == 475
    assert not summary["solved"]


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e-6, 1e-11])
def test_a_faint_cue_is_learnt(train, size):
    cues = np.float32([[-size, 3], [size, 3]])
    env = functools.partial(
        toy_envs.Match, spaces.Box(-9, 9, (2,)), cues, spaces.Discrete(2), [0, 1]
    )
    summary = train(env, mode="sync", actors=1, steps=20_000, **LITTLE_REPLAY).summary
    assert summary["mean_return"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"steps": 20_000, **LITTLE_REPLAY}, SAC], ids=["impala", "sac"]
)
def test_a_large_value_is_read_despite_a_glitch_and_a_wild_reward(train, options):
    arguments = {"fault": "glitch, penalty", "box": "algo" in options}
    run = train("faulty_envs:Sensor", env_args=arguments, mode="sync", actors=1, **options)
    assert yimpala.evaluate(run, env_args={"fault": ""})["mean_return"] == 1


@pytest.mark.slow
def test_a_rare_large_reward_is_worth_its_mean(train):
    options = {"mode": "sync", "actors": 1, "steps": 40_000, **LITTLE_REPLAY}
    run = train("faulty_envs:Sensor", env_args={"fault": "jackpot"}, **options)
    assert yimpala.load(run).probabilities([1.7e9])[1] > 0.6


@pytest.mark.slow
def test_a_grid_of_small_numbers_is_not_taken_for_pixels(train):
    result = train(Board, steps=15_000, **LITTLE_REPLAY)
    assert 'model = "mlp"' in (result.path / "config.toml").read_text()
    assert result.summary["mean_return"] > 0.9
