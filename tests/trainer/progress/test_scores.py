"""A score is of whole episodes, of the present policy, and of the task itself."""

import copy
import json
import random
from concurrent.futures import ThreadPoolExecutor

import faulty_envs
import gymnasium
import numpy as np
import pytest
import toy_envs
from faulty_envs import Delegating, Impatient, Scaled, patched
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformReward
from helpers import cli_in_process, collect, metrics

import yimpala
from yimpala.trainer.display import score_text
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.progress.returns import Episodes, ReturnWindow, Target

TINY = {"steps": 1, "actors": 1, "batch_size": 4, "unroll": 4}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It fits any environment made of `OneState`."""
    out = tmp_path_factory.mktemp("scores") / "run"
    return yimpala.train("toy_envs:OneState-v0", out=out, progress=False, **TINY).path


@pytest.fixture
def short_guard(monkeypatch):
    monkeypatch.setattr("yimpala.actors.playing.episodes.GUARD_STEPS", 300)
    monkeypatch.setattr("yimpala.actors.playing.episodes.LONG_STEPS", 30)


@pytest.mark.slow
def test_a_long_episode_is_played_to_its_end(run):
    score = yimpala.evaluate(run, lambda: faulty_envs.Late(17_520), episodes=1)
    assert (score["returns"], score["lengths"], score["cut_episodes"]) == ([1], [17_520], 0)


def test_long_episodes_that_go_on_alone_all_end(run, short_guard):
    score = yimpala.evaluate(run, lambda: faulty_envs.Late(100), episodes=5, envs=3)
    assert (score["returns"], score["lengths"]) == ([1] * 5, [100] * 5)


def test_an_endless_task_costs_one_guard_and_says_so(run, short_guard, capsys):
    steps = []

    def counted():
        return TransformReward(toy_envs.OneState(), lambda reward: steps.append(1) or reward)

    score = yimpala.evaluate(run, counted, envs=4)
    assert (score["lengths"], score["cut_episodes"], len(steps)) == ([300], 1, 300 + 3 * 30)
    assert "give it a time limit" in capsys.readouterr().err


def test_the_users_own_cut_is_named_too(run):
    done = cli_in_process(
        "eval", run, "--episodes", 2, "--max-steps", 3, "--env-arg", "reward=1e-9"
    )
    assert done.stdout.startswith("Mean return 3e-09 ± 0.00 over 2 episodes (from 3e-09 to 3e-09)")
    assert "2 of these episodes were cut" in done.stdout


@pytest.mark.slow
def test_a_cut_score_is_never_the_best(train, capfd, monkeypatch):
    monkeypatch.setenv("GUARD_STEPS", "100")
    summary = train(faulty_envs.Inheriting, eval_every=4, **TINY).summary
    assert (summary["last_eval"]["cut_episodes"], summary["best_eval"]) == (1, None)
    assert "cannot be the best" in capfd.readouterr().err


@pytest.mark.slow
def test_cut_scores_give_no_verdict(tmp_path, short_guard):
    options = {"vary": {"env_args.reward": [1, 2]}, "seeds": 1, "progress": False, **TINY}
    found = yimpala.benchmark("compare", "toy_envs:Endless-v0", out=tmp_path, **options).summary
    assert [trial["figures"]["final_score"] for trial in found["trials"]] == [None, None]
    assert "had an episode cut" in found["comparison"]["verdict"]
    assert (found["comparison"]["winner"], found["best_run"]) == (None, None)
    assert "cut, so unscored" in yimpala.view(tmp_path).html


def test_ataris_time_limit_counts_steps_and_an_old_runs_keeps_its_length(tmp_path):
    pytest.importorskip("ale_py")
    pytest.importorskip("cv2")
    old = 'format = 2\npreprocess = "atari"\nenv_args = {max_episode_steps = 200}'
    (tmp_path / "old.toml").write_text(old)
    plan = resolve("ALE/Pong-v5", {"model": "mlp"}, file=tmp_path / "old.toml")
    assert plan.config.env_args == {"max_episode_steps": 50}
    # A dataset holds the spec, from which it is made again.
    for env in (made := plan.task.factory.make(), gymnasium.make(made.spec)):
        env.reset(seed=0)
        assert [env.step(0)[3] for _ in range(50)] == [False] * 49 + [True]


def window_of(returns, per_batch=1):
    window = ReturnWindow(100)
    for n, value in enumerate(returns, 1):
        window.add(Episodes.of(np.array([[value, 200.0]] * per_batch), [], env_steps=200 * n))
    return window


@pytest.mark.parametrize(
    ("batches", "per_batch", "environments", "covered"),
    [(4, 1, 1, 1), (95, 1, 1, 10), (95, 1, 16, 16), (5000, 1, 1, 100), (50, 300, 8, 300)],
)
def test_the_mean_return_is_of_the_recent_policy(batches, per_batch, environments, covered):
    window = window_of([-1200] * (batches // 2) + [-150] * (batches - batches // 2), per_batch)
    recent = window.recent(environments)
    assert (recent.mean_return, recent.number) == (-150, covered)


@pytest.mark.parametrize(
    ("returns", "solved"),
    [
        ([9] * 99, False),
        ([9] * 100, True),
        ([0] * 80 + [9] * 20, False),
        ([9] * 88 + [0] * 12, False),
    ],
)
def test_solved_needs_a_hundred_episodes_and_the_recent_ones(returns, solved):
    assert window_of(returns).solves(Target(5), environments=1) == solved


@pytest.mark.slow
def test_a_run_of_few_episodes_says_how_many_its_mean_covers(train):
    options = {"actors": 1, "envs_per_actor": 1, "batch_size": 2, "unroll": 2, "mode": "sync"}
    result = train(
        "faulty_envs:Scenarios-v0", steps=60, **options
    )  # the k-th of 40 episodes pays k
    assert (result.summary["recent_episodes"], result.summary["mean_return"]) == (5, 37)
    assert [metrics(result)[-1][f"{end}_return"] for end in ("min", "max")] == [35, 39]


def pays_two():
    return gymnasium.make("OneState-v0", reward=2)


def vector(mode):
    return lambda: SyncVectorEnv([lambda: Scaled(pays_two(), 10)] * 2, autoreset_mode=mode)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (pays_two, {"wrappers": ["faulty_envs:Scaled(10)"]}),
        (pays_two, {"wrappers": ["faulty_envs:patched(10)"]}),
        (pays_two, {"wrappers": ["faulty_envs:Delegating(10)"]}),
        (lambda: Scaled(pays_two(), 10), {}),
        (lambda: patched(pays_two(), 10), {}),
        (lambda: Delegating(pays_two(), 10), {}),
        (lambda: TimeLimit(TransformReward(Scaled(pays_two(), 5), lambda r: 2 * r), 9), {}),
        *((vector(mode), {}) for mode in AutoresetMode),
    ],
)
def test_the_tasks_own_return_is_counted_beneath_any_wrapper(run, env, options):
    plan, _, [trajectory] = collect(env, unroll=16, envs_per_actor=2, **options)
    episodes = Episodes.of(trajectory.episodes, [key.name for key in plan.task.info], 0)
    assert (episodes.total, episodes.task_total) == (100 * episodes.number, 10 * episodes.number)
    score = yimpala.evaluate(run, env, episodes=3, **options)
    assert (score["mean_return"], score["task_return"]) == (100, 10)


class LooksAhead(toy_envs.OneState):
    """It warms up within `reset`, and tries each step on a copy and then takes it in two halves."""

    def reset(self, **arguments):
        self.count = -9
        for _ in range(3):
            self.step(0, half=True)
        self.count = 0
        return super().reset(**arguments)

    def step(self, action, half=False):
        if not half:
            copy.copy(self).step(action, half=True)
            self.step(action, half=True)
        self.count += 1
        return super().step(action)[0], 1.0, self.count >= 10, False, {}


def test_steps_that_an_environment_takes_itself_or_on_a_copy_are_no_part_of_it():
    plan, _, [found] = collect(LooksAhead, unroll=20, envs_per_actor=1, frame_stack=2)
    episodes = Episodes.of(found.episodes, [key.name for key in plan.task.info], 0)
    assert (episodes.number, episodes.total, episodes.task_total) == (4, 20, 20)


def test_the_tasks_own_return_is_counted_beneath_a_vectors_wrappers():
    def make():
        inner = gymnasium.make_vec("CartPole-v1", 4)
        return gymnasium.wrappers.vector.TransformReward(inner, lambda rewards: 10 * rewards)

    plan, _, [trajectory] = collect(make, unroll=128)
    episodes = Episodes.of(trajectory.episodes, ["is_success"], 0)
    assert episodes.total / 10 == episodes.task_total == episodes.lengths
    assert plan.target == Target(475, of_task=True, of_wrapped=False)


@pytest.mark.slow
def test_a_threshold_is_held_against_the_tasks_own_return(train, capsys):
    options = {"wrappers": ["faulty_envs:Scaled(100)"], "budget": 20_000, "progress": True}
    result = train(actors=1, **options)
    summary = result.summary
    assert summary["mean_return"] == pytest.approx(100 * summary["task_return"])
    assert summary["task_return"] == summary["mean_length"] < 475 < summary["mean_return"]
    assert (summary["solved"], summary["target_of"]) == (False, "task_return")
    assert "without wrappers" in capsys.readouterr().err
    assert "ended below the target of 475" in yimpala.view(result, replay=False).html


@pytest.mark.parametrize(
    ("env", "options", "target"),
    [
        ("CartPole-v1", {}, Target(475)),
        ("CartPole-v1", {"wrappers": ["ClipReward(0, 0.1)"]}, Target(475, True, False)),
        ("CartPole-v1", {"wrappers": ["ClipReward(0, 0.1)"], "target_return": 9}, Target(9)),
        ("faulty_envs:Shrunk-v0", {}, Target(47.5, True, True)),
        ("MountainCar-v0", {"env_args": {"max_episode_steps": 100}}, None),
        ("MountainCar-v0", {"wrappers": ["TimeLimit(100)"]}, None),
        (lambda: gymnasium.make_vec("Acrobot-v1", 2, max_episode_steps=50), {}, None),
        (lambda: gymnasium.make_vec("CartPole-v1", 1, "async", wrappers=[Impatient]), {}, None),
    ],
)
def test_a_threshold_holds_only_for_the_task_that_it_was_registered_with(env, options, target):
    assert resolve(env, options).target == target


def test_episodes_that_a_wrapper_ends_early_solve_nothing():
    plan, _, [trajectory] = collect(lambda: Impatient(gymnasium.make("Acrobot-v1")), unroll=64)
    window = ReturnWindow(1)
    window.add(Episodes.of(trajectory.episodes, ["is_success"], 1))
    assert window.recent(1).task_return == -3 > plan.target.value
    assert not window.solves(plan.target, 1)


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0.00"), (-1.234e-9, "-1.23e-09"), (0.004, "0.004"), (475, "475.00")]
)
def test_a_return_keeps_its_digits(value, text):
    assert score_text(value) == text


def test_an_evaluation_off_the_main_thread_is_seeded(run):
    def evaluate():
        return yimpala.evaluate(run, "faulty_envs:Global-v0", episodes=2, seed=3)["returns"]

    before = random.getstate()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(evaluate).result() == evaluate()
    assert random.getstate() == before


@pytest.mark.slow
def test_the_best_policy_is_scored_again_after_a_resume(train, tmp_path):
    (data := tmp_path / "reward.json").write_text("100")

    def make(factor):
        return lambda: TimeLimit(toy_envs.OneState(factor * json.loads(data.read_text())), 1)

    def resumed(env, steps):
        return yimpala.resume(run, env, steps=steps, progress=False).summary

    run = train(make(1), eval_every=400, target_return=99, **TINY | {"steps": 400})
    assert (run.summary["best_eval"]["mean_return"], run.summary["solved"]) == (100, True)
    best = yimpala.load(run, best=True).value([1.0])
    edited = resumed(make(0.5), 404)
    assert [edited[key]["mean_return"] for key in ("best_eval", "last_eval")] == [50, 50]
    assert (edited["mean_return"], edited["solved"]) == (50, False)
    assert "task" in edited["changes"][0]["options"]
    assert (
        yimpala.load(run.path / f"best-until-{run.summary['env_steps']}.msgpack").value([1.0])
        == best
    )
    data.write_text("10")
    assert resumed(make(0.5), 408)["best_eval"]["mean_return"] == 5


@pytest.mark.parametrize(
    ("arguments", "target"),
    [({"map_name": "4x4", "render_mode": "ansi"}, 0.7), ({"is_slippery": False}, None)],
)
def test_a_threshold_is_for_the_registered_arguments(arguments, target):
    assert resolve("FrozenLake-v1", {"env_args": arguments}).config.target_return == target
