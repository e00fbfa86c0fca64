import csv
import json
import signal

import pytest
from helpers import cli_in_process, started, wait_until
from msgspec.structs import replace

import yimpala
from yimpala.experiments.analysis.estimates import Estimate, estimate
from yimpala.experiments.analysis.findings import against_sync
from yimpala.experiments.analysis.results import read_results

TWO_UPDATES = ("--steps", 8192, "--batch-size", 4096, "--unroll", 32)


def bench(tmp_path, *arguments):
    done = cli_in_process("bench", *arguments, "--out", tmp_path / "bench")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "bench/bench.png").read_bytes().startswith(b"\x89PNG")
    return done.stdout, json.loads((tmp_path / "bench/bench.json").read_text())


@pytest.mark.slow
def test_modes_interleaves_equal_runs_and_counts_the_unsolved(tmp_path):
    (tmp_path / "t.toml").write_text("lr = 0.002\nsteps = 5")
    options = ("--seeds", 2, *TWO_UPDATES, "--tuned", f"async={tmp_path / 't.toml'}")
    table, results = bench(tmp_path, "modes", "CartPole-v1", *options)
    labels = [trial["label"] for trial in results["trials"]]
    assert labels[:5] == ["sync", "pipelined", "async", "async (tuned)", "pipelined"]
    assert {trial["figures"]["env_steps"] for trial in results["trials"]} == {8192}
    configs = [row["config"] | {"mode": ""} for row in results["rows"]]
    assert configs[0] == configs[1] == configs[2] == configs[3] | {"lr": configs[0]["lr"]}
    assert "0 of 2" in table
    assert "within the noise" in " ".join(table.split())
    with (tmp_path / "bench/bench.csv").open() as file:
        lines = list(csv.DictReader(file))
    assert [line["variant"] for line in lines] == labels
    assert "bench modes CartPole-v1" in lines[0]["command"]

    stored = read_results(tmp_path / "bench/bench.json")
    stored.trials *= 3
    stored.rows = [replace(row, runs=6) for row in stored.rows]
    assert "steps to target unknown, with 0 of 6 solved" in against_sync(stored)[1]


@pytest.mark.slow
def test_throughput_names_a_simulated_bottleneck(tmp_path):
    options = ("--seeds", 1, *TWO_UPDATES, "--step-delay", 0.02)
    table, results = bench(tmp_path, "throughput", "CartPole-v1", *options)
    assert "The bottleneck is the simulated delay" in " ".join(results["findings"])
    assert "simulated: 20 ms per step" in table
    figures = results["trials"][0]["figures"]
    assert figures["steps_per_second"] < 128 / 0.02 < figures["bare_per_second"]


def test_scaling_holds_the_batch_fixed(tmp_path):
    options = ("--actors", "1,4", "--seeds", 1, *TWO_UPDATES)
    table, results = bench(tmp_path, "scaling", "CartPole-v1", *options)
    sizes = [
        [row["config"][key] for key in ("actors", "batch_size", "envs_per_actor")]
        for row in results["rows"]
    ]
    assert sizes == [[1, 4096, 32], [4, 4096, 32]]
    assert "One run of each setting cannot show" in table
    assert "should level off near" in results["findings"][-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"learner_threads": [1, 2], "actors": [1, 2]}, [(1, 1), (1, 2), (2, 1), (2, 2)]),
        ({"learner_threads": 2, "actors": [1, 2]}, [(1, 2), (2, 2)]),
    ],
)
def test_scaling_sweeps_the_learners_threads(tmp_path, options, runs):
    sizes = {"seeds": 1, "steps": 1, "out": tmp_path, "progress": False}
    rows = yimpala.benchmark("scaling", "CartPole-v1", **options, **sizes).summary["rows"]
    assert [(row["config"]["actors"], row["config"]["learner_threads"]) for row in rows] == runs


@pytest.mark.slow
def test_a_bench_leaves_a_runs_arguments_with_its_own_environment(train, tmp_path):
    run = train("Pendulum-v1", env_args={"g": 3.0}, steps=1).path
    options = ("--config", run / "config.toml", "--actors", 1, "--seeds", 1)
    _, results = bench(tmp_path, "scaling", "MountainCarContinuous-v0", *options)
    assert results["rows"][0]["config"]["env_args"] == {}


def test_a_bench_that_is_too_short_for_a_batch_says_so(tmp_path):
    options = ("--learner-threads", "1,2", "--actors", 1, "--seeds", 1, "--seconds", 0.1)
    options += ("--step-delay", 0.1)
    _, results = bench(tmp_path, "scaling", "CartPole-v1", *options)
    assert results["findings"][-1].startswith(
        "1 actor, 2 threads: no batch was trained in the time."
    )


@pytest.mark.slow
def test_an_interrupted_bench_keeps_its_finished_runs(tmp_path):
    options = ("--seeds", 500, "--steps", 20_000, "--out", tmp_path, "--json")
    with started("bench", "modes", "CartPole-v1", *options) as process:
        wait_until((tmp_path / "bench.csv").exists)
        process.send_signal(signal.SIGINT)
        results = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 130
    assert 1 <= len(results["trials"]) < results["planned_runs"]
    assert json.loads((tmp_path / "bench.json").read_text())["trials"] == results["trials"]
    assert (tmp_path / "bench.png").exists()


def test_unsolved_runs_count_against_a_median():
    assert estimate([1, 2, 3, None, None]) == Estimate(3, 1, None)
    assert estimate([1, None, None]).median is None
