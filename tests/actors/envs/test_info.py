"""The figures that `--info` reads from an environment's `info`."""

import csv

import pytest
from feature_envs import Levels
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import cli_in_process, collect, error_of, metrics, summary_of

import yimpala

KEYS = ["t", "cost:sum", "load:mean", "first"]
FIGURES = {"t": 3, "cost": 6, "load": 2, "first": 7, "is_success": 1}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_each_episode_gets_its_figures(mode):
    env = Levels if mode is None else lambda: SyncVectorEnv([Levels] * 2, autoreset_mode=mode)
    _, _, trajectories = collect(env, 4, info=KEYS, envs_per_actor=2, unroll=4)
    rows = {tuple(row) for trajectory in trajectories for row in trajectory.episodes}
    assert rows == {(0, 3, *FIGURES.values())}
    _, _, [unasked] = collect(env, envs_per_actor=2)
    assert set(map(tuple, unasked.episodes)) == {(0, 3, 1)}


@pytest.mark.slow
def test_figures_reach_the_metrics_the_summary_the_logs_and_eval(tmp_path):
    flags = [f"--info={key}" for key in (*KEYS, "cots")]
    done = cli_in_process(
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
