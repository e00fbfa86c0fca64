"""An experiment resumes only from its own runs, and blames no setting for the machine."""

import itertools
import json
import shutil
from pathlib import Path

import gymnasium
import hypothesis
import pytest
from feature_envs import Flat
from helpers import RELEASES, cli_in_process, error_of
from hypothesis import strategies as st

import yimpala
from yimpala.core.errors import RunError
from yimpala.experiments.benches.bench_folder import folder_names
from yimpala.trainer.running.run import Run
from yimpala.trainer.storage.folder import RunFolder

QUICK = {"steps": 64, "batch_size": 64, "actors": 1, "mode": "sync", "progress": False}
ALONE = QUICK | {"jobs": 1}  # in this process, where tests patch things
RATES = {"vary": {"lr": [0.001, 0.002]}, "seeds": 1}


def compare(env, out, **options):
    return yimpala.benchmark("compare", env, out=out, **ALONE | options).summary


def scores(found):
    return {(t["label"], t["seed"]): t["figures"].get("final_score") for t in found["trials"]}


@pytest.fixture
def full_disk(monkeypatch):
    """A set of seeds, whose runs fail as they would on a full disk."""
    seeds, execute = set(), Run.execute

    def failing(run, *arguments):
        if run._plan.config.seed in seeds:
            raise RunError("Cannot write policy.msgpack: No space left on device.")
        return execute(run, *arguments)

    monkeypatch.setattr(Run, "execute", failing)
    return seeds


@pytest.mark.slow
def test_a_changed_function_is_refused_and_the_same_one_goes_on(tmp_path):
    def paying(reward):
        return lambda: Flat(reward)

    first = compare(paying(1), tmp_path, **RATES)
    stored = (tmp_path / "bench.json").read_bytes()
    for other in (paying(2), lambda: Flat(2)):
        assert "another version of this task" in error_of(compare, other, tmp_path, **RATES)
    assert (tmp_path / "bench.json").read_bytes() == stored
    assert compare(paying(1), tmp_path, **RATES)["trials"] == first["trials"]


@pytest.mark.slow
def test_an_edited_module_or_data_file_is_refused(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.syspath_prepend(tmp_path)
    (data := tmp_path / "pay.json").write_text("1")
    (tmp_path / "rates.py").write_text("BONUS = 0")
    (tmp_path / "market.py").write_text(
        "import json, pathlib, feature_envs, rates\n"
        f"def make(): return feature_envs.Flat(json.loads(pathlib.Path({str(data)!r}).read_text()))"
    )
    make = __import__("market").make
    calls = [
        lambda: compare(make, tmp_path / "bench", **RATES),
        lambda: yimpala.tune(make, trials=1, seeds=1, out=tmp_path / "tune", **ALONE),
    ]
    assert [error_of(call) for call in calls * 2] == ["nothing"] * 4
    data.write_text("2")
    assert all("scored 1 now scores 2" in error_of(call) for call in calls)
    (tmp_path / "rates.py").write_text("BONUS = 1")
    assert all("Changed: module rates" in error_of(call) for call in calls)


@pytest.mark.slow
def test_a_first_policy_that_has_trained_on_is_refused(train, tmp_path):
    source = train(Flat, **QUICK)
    compare(Flat, tmp_path / "bench", init=source, **RATES)
    yimpala.resume(source, Flat, steps=128, progress=False)
    assert "first policy" in error_of(compare, Flat, tmp_path / "bench", init=source, **RATES)


@pytest.mark.slow
def test_a_folder_belongs_to_one_setting_in_any_order(tmp_path):
    compare(Flat, tmp_path, vary={"env_args.reward": [-1, 1], "lr": [0.1, 0.2]}, seeds=1)
    found = compare(Flat, tmp_path, vary={"lr": ["2e-1", 0.1], "env_args.reward": [1, -1]}, seeds=2)
    assert len(list(tmp_path.glob("runs/*"))) == len(found["trials"]) == 8
    for (label, seed), score in scores(found).items():
        config = RunFolder(tmp_path / f"runs/{found['folders'][label]}-seed{seed}").config()
        assert score == config.env_args["reward"] == found["variants"][label]["env_args"]["reward"]
        assert (config.lr, config.seed) == (found["variants"][label]["lr"], seed)
    assert RunFolder(tmp_path / found["best_run"]).config().env_args == {"reward": 1}


@hypothesis.given(st.lists(st.text("aA1-+ ./é語", max_size=3), unique=True), st.randoms())
def test_folder_names_differ_and_ignore_the_order(values, rng):
    labels = [f"{prefix}={value}" for value in values for prefix in ("x", "y" * 300)]
    names = folder_names(labels)
    assert names == folder_names(rng.sample(labels, len(labels)))
    assert len({name.lower() for name in names.values()}) == len(labels)
    assert all(len(name) < 200 and Path(name).name == name for name in names.values())


@pytest.mark.slow
def test_an_outside_failure_is_left_out_and_tried_again(tmp_path, full_disk):
    options = {"vary": {"env_args.reward": [1, 2]}, "seeds": 6}
    full_disk.update({1, 2})
    assert "too little to judge" in error_of(compare, Flat, tmp_path, **options)
    full_disk.remove(1)
    found = compare(Flat, tmp_path, **options)
    assert found["comparison"]["settings"]["env_args.reward=2"]["final_score"]["values"] == [2] * 5
    assert "failed with seed 2, which is left out" in found["findings"][1]
    full_disk.clear()
    assert sorted(scores(compare(Flat, tmp_path, **options)).values()) == [1] * 6 + [2] * 6


@pytest.mark.slow
def test_divergence_counts_as_the_worst_and_is_not_tried_again(tmp_path):
    options = {"vary": {"lr": [1e-3, 1e6]}, "seeds": 5, "steps": 512}
    found = compare("Pendulum-v1", tmp_path, **options)
    assert [t["diverged"] for t in found["trials"] if t["error"]] == [True] * 5
    assert found["comparison"]["winner"] == "lr=0.001"
    assert compare("Pendulum-v1", tmp_path, **options)["trials"] == found["trials"]
    assert "lr=0.001 is better" in yimpala.view(*tmp_path.glob("runs/*")).html


@pytest.mark.slow
def test_a_search_fails_if_most_trials_did_and_tries_them_again(tmp_path, full_disk):
    pytest.importorskip("optuna")
    options = {"trials": 7, "seeds": 1, "out": tmp_path, **ALONE}
    full_disk.update({0, 1, 2, 4, 5, 6})
    assert error_of(yimpala.tune, Flat, **options).startswith("RunError: 6 of 7 trials failed")
    assert not (tmp_path / "best.toml").exists()
    before = json.loads((tmp_path / "tune.json").read_text())["trials"]
    full_disk.clear()
    after = yimpala.tune(Flat, **options).summary["trials"]
    assert [trial["options"] for trial in after] == [trial["options"] for trial in before]
    assert (after[3], {trial["state"] for trial in after}) == (before[3], {"finished"})


@pytest.mark.slow
def test_too_little_to_judge_exits_with_1(tmp_path):
    flags = "--vary env_args.fault=none,raise --seeds 1 --steps 1 --max-restarts 0 --actors 1"
    flags += " --jobs 1"
    done = cli_in_process(
        "bench", "compare", "toy_envs:Faulty-v0", *flags.split(), "--out", tmp_path
    )
    assert (done.returncode, "the simulator broke" in done.stderr.splitlines()[-1]) == (1, True)
    assert "the simulator broke" in yimpala.view(tmp_path).html
    assert "the simulator broke" in (tmp_path / "bench.csv").read_text()


@pytest.mark.slow
def test_an_earlier_releases_bench_of_a_stock_task_goes_on(tmp_path):
    shutil.copytree(RELEASES / "0.2.0/bench", out := tmp_path / "bench")
    old = json.loads((out / "bench.json").read_text())
    names = "steps", "batch_size", "hidden", "actors", "envs_per_actor"
    options = {name: old["variants"]["sync"][name] for name in names}
    found = yimpala.benchmark("modes", "CartPole-v1", out=out, seeds=2, progress=False, **options)
    assert (len(found.summary["trials"]), scores(found.summary).items() >= scores(old).items()) == (
        6,
        True,
    )


def essence(found):
    """All of a comparison that no clock decides."""
    comparison = found["comparison"]
    tests = (t for t in comparison["differences"] if t["figure"] != "seconds_to_target")
    ahead = {
        (t["figure"], t["first"] if t["probability"] > 0.5 else t["second"])
        for t in tests
        if t["real"]
    }
    return comparison["verdict"], comparison["winner"], ahead, scores(found)


STUDY = {"steps": 4096, "batch_size": 1024, "seeds": 5, "checkpoint_seconds": 1e-6}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return essence(
        compare(short_pole, tmp_path_factory.mktemp("a"), vary={"lr": [1e-9, 0.01]}, **STUDY)
    )


def short_pole():
    return gymnasium.make("CartPole-v1", max_episode_steps=40)


@pytest.mark.slow
@hypothesis.settings(max_examples=2, phases=[hypothesis.Phase.generate])
@hypothesis.given(st.lists(st.integers(1, 20), min_size=1, max_size=2), st.randoms())
def test_no_interruption_or_order_changes_a_verdict(unbroken, tmp_path_factory, stops, rng):
    out, call_back = tmp_path_factory.mktemp("broken"), Run._call_back

    def attempt():
        return compare(short_pole, out, vary={"lr": rng.sample([1e-9, 0.01], 2)}, **STUDY)

    for stop in stops:
        calls = itertools.count(1)

        def interrupt(run, *arguments, stop=stop, calls=calls):
            if next(calls) == stop:
                raise KeyboardInterrupt
            call_back(run, *arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Run, "_call_back", interrupt)
            with pytest.raises(KeyboardInterrupt):
                attempt()
    assert unbroken[1] == "lr=0.01"
    assert essence(attempt()) == unbroken
