"""The user's own figures, and control of a run from Python."""

import csv
import typing

import keywords
import numpy as np
import pytest
from fake_cluster import cluster_rules
from feature_envs import Board, CompiledDoors, Levels, Pays, wrapped_levels
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import cli, collect, error_of, metrics, summary_of

import yimpala
from yimpala.keywords import Options
from yimpala.trainer.options.config import Config

KEYS = ["t", "cost:sum", "load:mean", "first"]
FIGURES = {"t": 3, "cost": 6, "load": 2, "first": 7, "is_success": 1}
SMALL = {"batch_size": 600, "unroll": 30, "envs_per_actor": 10}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_each_episode_gets_its_figures(mode):
    env = Levels if mode is None else lambda: SyncVectorEnv([Levels] * 2, autoreset_mode=mode)
    _, _, trajectories = collect(env, 4, info=KEYS, envs_per_actor=2, unroll=4)
    rows = {tuple(row) for trajectory in trajectories for row in trajectory.episodes}
    assert rows == {(0, 3, *FIGURES.values())}
    _, _, [unasked] = collect(env, envs_per_actor=2)
    assert set(map(tuple, unasked.episodes)) == {(0, 3, 1)}


def test_figures_reach_the_metrics_the_summary_the_logs_and_eval(tmp_path):
    flags = [f"--info={key}" for key in (*KEYS, "cots")]
    done = cli(
        "train", "feature_envs:Levels-v0", *flags, "--steps=5000", "--csv", "--out", tmp_path
    )
    assert done.stderr.count("no step's info has held 'cots' so far. Did you mean 'cost'?") == 1
    for found in (summary_of(tmp_path), metrics(tmp_path)[-1], yimpala.evaluate(tmp_path)):
        assert (found["mean_length"], found["info"]) == (3, FIGURES)
    with (tmp_path / "metrics.csv").open() as file:
        assert [float(row["info/cost"]) for row in csv.DictReader(file)][-1] == 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"info": "word"}, "--info needs one finite number, but word is 'a'"),
        ({"info": "cost:max"}, "write KEY, KEY:sum or KEY:mean"),
        ({"info": ["cost", "cost:sum"]}, "in one way only"),
        ({"best_by": "cost:sum"}, "write KEY or KEY:min"),
    ],
)
def test_a_bad_key_is_named(options, words):
    assert words in error_of(collect, Levels, **options)


def test_the_best_policy_is_picked_by_a_key(train):
    key, best = "action:min", 0

    def paying_for(action):
        return lambda: Pays(Levels(), action)

    # It starts from a policy that is good by the key, and learns to be bad by it.
    # Only the first update is sure to be evaluated, so that one must not yet turn it.
    start = train(paying_for(best), steps=12_000, mode="sync", **SMALL)
    options = {"eval_every": 600, "eval_episodes": 1, "best_by": key, "lr": 1e-3, "mode": "sync"}
    result = train(paying_for(1 - best), init=start, steps=20_000, **options, **SMALL)
    assert result.summary["best_eval"]["info"]["action"] == best
    assert result.summary["last_eval"]["info"]["action"] == 1 - best
    assert yimpala.load(result, best=True).act([2]) == best


def test_the_handle_sees_every_update_and_can_log_save_and_stop(train, tmp_path):
    seen, kept = [], []

    def on_update(run):
        seen.append(run.metrics["updates"])
        if seen[-1] == 70:
            run.log("late", np.float32(2))
            run.save()
            kept.extend([run, run.policy, summary_of(tmp_path / "a")["updates"], run.metrics])
        if seen[-1] == 90:
            run.stop()

    result = train(on_update=on_update, out=tmp_path / "a", steps=1e9, batch_size=64, csv=True)
    handle, policy, saved, row = kept
    assert (seen, saved, result.summary["logged"]) == (list(range(1, 91)), 70, {"late": 2})
    assert row.keys() == metrics(result)[-1].keys()
    assert policy.value([0] * 4) != yimpala.load(result).value([0] * 4)
    assert "only while `on_update` has it" in error_of(handle.save)
    with (tmp_path / "a/metrics.csv").open() as file:
        logged = [line["logged/late"] for line in csv.DictReader(file)]
    assert (len(logged), logged[0], logged[-1]) == (len(metrics(result)), "", "2.0")


def five_levels(run):
    if run.metrics["updates"] <= 5:
        run.call_envs("raise_level", by=np.int64(1))


@pytest.mark.parametrize("engine", ["embedded", "cluster"])
def test_calls_are_made_once_each_and_again_after_a_restart_and_a_resume(
    train, tmp_path, request, engine
):
    options = {"env_args": {"crash_marker": str(tmp_path / "m")}, "steps": 6000} | SMALL
    if engine == "cluster":
        request.getfixturevalue("cluster")
    result = train(wrapped_levels, on_update=five_levels, engine=engine, mode="sync", **options)
    assert result.summary["actor_restarts"] >= 1
    # A call at one update travels with the next version, and shows in the episodes after it.
    assert [row["max_return"] for row in metrics(result)][:4] == [0, 0, 3, 6]
    assert result.summary["mean_return"] == 15
    changes = {"steps": 6600, "progress": False}
    assert yimpala.resume(result, wrapped_levels, **changes).summary["mean_return"] == 15


def test_calls_reach_a_vector_and_actors_that_skip_versions(train, monkeypatch):
    def vector():
        return SyncVectorEnv([wrapped_levels] * 10)

    with cluster_rules(monkeypatch):
        options = {"engine": "cluster", "batch_size": 300, "unroll": 30, "steps": 15_000}
        assert train(vector, on_update=five_levels, **options).summary["mean_return"] == 15


def test_calls_reach_a_compiled_environment_and_a_resume_stays_exact(train):
    options = {"action_mask": True, "mode": "sync", "on_update": five_levels} | SMALL
    whole, half = (train(CompiledDoors, steps=steps, **options) for steps in (6000, 2400))
    assert whole.summary["mean_return"] == pytest.approx(6 * whole.summary["mean_length"])
    resumed = yimpala.resume(half, CompiledDoors, steps=6000, on_update=five_levels, progress=False)
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]


@pytest.mark.parametrize(
    ("env", "call", "words"),
    [
        (Levels, ["rise"], "call_envs('rise') failed on Levels"),
        (Levels, ["raise_level", "a"], "TypeError: unsupported operand"),
        (Levels, ["raise_level", object()], "cannot send its arguments"),
        ("CartPole-v1", ["set_wrapper_attr", "gravity", 1], "give native=False"),
    ],
)
def test_a_bad_call_is_named_and_leaves_a_run_that_resumes(train, tmp_path, env, call, words):
    def always(run):
        run.call_envs(*call)

    said = error_of(train, env, on_update=always, out=tmp_path / "a", seconds=60, **SMALL)
    assert words in said
    steps = summary_of(tmp_path / "a")["env_steps"] + 3000
    assert yimpala.resume(tmp_path / "a", env, steps=steps, progress=False).summary["env_steps"]


def test_the_typed_keywords_and_the_help_follow_the_config():
    assert keywords.FILE.read_text() == keywords.text(), "run `python tests/keywords.py`"
    assert list(typing.get_type_hints(Options)) == [
        name for name in Config.model_fields if name != "env"
    ]
    text = cli("train", "--help").stdout
    assert text.index("Common options:") < text.index("--out") < text.index("Simulation:")


def test_a_grid_of_small_numbers_is_not_taken_for_pixels(train):
    result = train(Board, steps=15_000)
    assert 'model = "mlp"' in (result.path / "config.toml").read_text()
    assert result.summary["mean_return"] > 0.9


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
