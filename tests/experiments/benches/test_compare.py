import json
import signal

import click
import feature_envs
import pytest
from helpers import cli_in_process, error_of, metrics, started, wait_until

import yimpala
from yimpala.experiments.analysis.findings import compared
from yimpala.experiments.analysis.results import read_results
from yimpala.experiments.benches.kinds import compare
from yimpala.experiments.running.request import Request
from yimpala.flags import vary_flag
from yimpala.trainer.storage.folder import RunFolder

SMALL = {"actors": 1, "mode": "sync", "jobs": 1, "progress": False}


@pytest.mark.slow
def test_a_bad_learning_rate_is_found_and_the_winner_named(tmp_path):
    options = "--vary lr=3,0.005 --seeds 6 --steps 2e4 --mode sync --env-arg max_episode_steps=50"
    options += " --jobs 1"
    done = cli_in_process("bench", "compare", "CartPole-v1", *options.split(), "--out", tmp_path)
    assert done.stdout.endswith("lr=0.005 is better than lr=3: it ends with a higher score.\n")
    assert json.loads((tmp_path / "bench.json").read_text())["comparison"]["winner"] == "lr=0.005"
    config = RunFolder(tmp_path / "runs/lr-0.005-seed5").config()
    assert (config.lr, config.seed, len(list(tmp_path.glob("runs/*")))) == (0.005, 5, 12)

    found = json.loads((tmp_path / "bench.json").read_text())
    scores = {t["seed"]: t["figures"]["final_score"] for t in found["trials"] if "5" in t["label"]}
    best = tmp_path / found["best_run"]
    assert scores[RunFolder(best).config().seed] == max(scores.values())
    assert f"best run is {best}" in error_of(yimpala.load, tmp_path)
    assert f"Did you mean '{best.name}'" in error_of(yimpala.evaluate, f"{best}x")


@pytest.mark.slow
def test_a_comparison_shows_the_users_figures_and_the_defaults_that_moved(tmp_path):
    options = {"vary": {"algo": ["impala", "ppo"]}, "seeds": 1, "steps": 1, "lr": 0.01, **SMALL}
    result = yimpala.benchmark(
        "compare", feature_envs.Levels, info="cost:sum", out=tmp_path, **options
    )
    assert result.summary["comparison"]["settings"]["algo=ppo"]["info/cost"]["iqm"] == 6
    [moved] = (line for line in result.summary["findings"] if "defaults differ" in line)
    assert "epochs (2 or 10)" in moved
    assert not {"lr", "algo"} & set(moved.split())
    assert ">cost<" in yimpala.view(result).html

    busy = read_results(tmp_path / "bench.json")
    for trial in busy.trials:
        trial.figures["cores_taken"] = busy.machine["cores"]
    assert "Times may be unfair" in compared(busy)[-1]


@pytest.mark.slow
def test_a_reward_wrapper_does_not_win_by_changing_the_score(tmp_path):
    vary = {"wrappers": [[], ["ClipReward(-1, 1)"], ["faulty_envs:Scaled(10)"]]}
    options = {"vary": vary, "seeds": 1, "steps": 64, "out": tmp_path, **SMALL}
    options |= {"env_args": {"reward": 7.0}, "batch_size": 64}
    found = yimpala.benchmark("compare", "toy_envs:OneState-v0", **options).summary
    assert [trial["figures"]["final_score"] for trial in found["trials"]] == [35] * 3
    assert {point[2] for trial in found["trials"] for point in trial["curve"]} == {35}
    assert "Scores leave out ClipReward" in found["comparison"]["verdict"]
    runs = yimpala.view(*tmp_path.glob("runs/*")).html
    assert (runs.count("<b>35.0</b>"), "Return without wrappers" in runs) == (3, True)


@pytest.mark.slow
def test_a_killed_study_goes_on_where_it_stopped(tmp_path):
    options = {"steps": 20_480, "batch_size": 1024, "step_delay": 0.001, "seeds": 1}
    options |= {"checkpoint_seconds": 0.01, "mode": "sync", "actors": 1, "jobs": 1, "out": tmp_path}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    second = tmp_path / "runs/hidden-8-8-seed0"
    with started("bench", "compare", "CartPole-v1", "--vary", "hidden=[4],[8,8]", *flags) as study:
        wait_until(lambda: len(metrics(second)) > 2)
        study.send_signal(signal.SIGSTOP)
        [before], rows = (
            json.loads((tmp_path / "bench.json").read_text())["trials"],
            metrics(second),
        )
        options |= {"vary": {"hidden": [[4], [8, 8]]}, "progress": False}
        assert "in use" in error_of(yimpala.benchmark, "compare", "CartPole-v1", **options)

    trials = yimpala.benchmark("compare", "CartPole-v1", **options).summary["trials"]
    assert json.loads(json.dumps(trials[0])) == before
    assert (metrics(second)[0], trials[1]["figures"]["env_steps"]) == (rows[0], 20_480)
    refusal = error_of(yimpala.benchmark, "compare", "CartPole-v1", **options, gamma=0.5)
    assert "holds another experiment, with 0.99 as gamma" in refusal


def test_algorithms_get_the_same_budget():
    plans = compare(
        Request("Pendulum-v1", {}, None, None, ""), 1, {"algo": ["sac", "ppo"]}
    ).variants
    assert [plan.config.steps for plan in plans.values()] == [500_000] * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gae-lambda = 0.9, 1,", {"gae_lambda": ["0.9", "1"]}),
        ("hidden=[64,64],(32)", {"hidden": ["[64,64]", "(32)"]}),
        ("env-arg.g=3,'a'", {"env_args.g": [3, "a"]}),
        ("wrapper=none,A(1,2),[A,B]", {"wrappers": [[], ["A(1,2)"], ["A", "B"]]}),
    ],
)
def test_values_are_read_as_typed(text, expected):
    command = click.command(vary_flag("")(lambda vary: vary))
    assert command(["--vary", text], standalone_mode=False) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name an option to vary"),
        ({"vary": {"gama": [0.9, 1]}}, "Did you mean 'gamma'"),
        ({"vary": {"seed": [1, 2]}}, "cannot be varied"),
        ({"vary": {"lr": [0.1, "1e-1"]}}, "the same setting"),
        ({"vary": {"lr": 0.1}}, "two values or more"),
        ({"vary": {"lr": [0.1, -1]}}, "Bad lr -1"),
        ({"vary": {"hidden": [64, 64, 32]}}, "in brackets"),
        ({"vary": {"lr": [0.1, 1]}, "lr": 1}, "both given and varied"),
        ({"vary": {"epochs": range(1, 6), "unroll": range(1, 6)}}, "the limit is 24"),
        ({"vary": {"lr": [0.1, 1]}, "seeds": 0}, "Bad seeds"),
    ],
)
def test_bad_input_is_named_before_any_run(tmp_path, options, message):
    assert message in error_of(yimpala.benchmark, "compare", "CartPole-v1", out=tmp_path, **options)
    assert not any(tmp_path.iterdir())
