"""What a release stored still opens, and what it offered is still there.

`pin_release.py` made the folders in releases/. If a test here fails, mend the code.
"""

import html
import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pin_release
import pytest
from gymnasium import spaces
from helpers import RELEASES, WITH_TOYS, assert_adds_up, metrics, summary_of

import yimpala
from yimpala.cli import yimpala as command_line
from yimpala.trainer.options.config import Config
from yimpala.trainer.options.files import read_options

EXPECTED = {f.parent.name: json.loads(f.read_text()) for f in RELEASES.glob("*/expected.json")}
RUNS = [f"{release}/{run}" for release in sorted(EXPECTED) for run in EXPECTED[release]["runs"]]
TRAINED = [run for run in RUNS if not run.endswith("/clone")]
# For a new run, each algorithm and each space of the first release once is enough.
_REPEATS = "box-impala", "box-ppo", "discrete-ppo", "discrete-reinforce", "nested-impala"
UNLIKE = [run for run in RUNS if not run.endswith((*_REPEATS, "nested-reinforce", "/best"))]


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies a fixture, so that nothing writes to the original."""
    monkeypatch.setenv("PYTHONPATH", WITH_TOYS["PYTHONPATH"])

    def copy(name):
        if name.endswith(("/torch", "-cnn")):
            pytest.importorskip("torch")
        if name.endswith("-game"):
            pytest.importorskip("pettingzoo")
        return Path(shutil.copytree(RELEASES / name, tmp_path / "old"))

    return copy


def options_of(run):
    options = tomllib.loads((run / "config.toml").read_text())
    return {name: value for name, value in options.items() if name != "format"}


def keys(value, path=()):
    """The paths of a summary's keys, but for those that are data."""
    if not isinstance(value, dict) or path[-1:] in (("histogram",), ("hosts",), ("pace",)):
        return {path}
    return {path}.union(*(keys(part, (*path, key)) for key, part in value.items()))


def assert_behaves(found, expected):
    for part in ("actions", "values"):
        np.testing.assert_allclose(found[part], expected[part], rtol=1e-4, atol=1e-4)
    for key, figure in expected["score"].items():
        assert found["score"][key] == pytest.approx(figure, rel=1e-3), key


@pytest.mark.parametrize("name", RUNS)
def test_a_policy_acts_and_scores_as_it_did(copy, name):
    release, run = name.split("/")
    assert_behaves(pin_release.behaviour(copy(name)), EXPECTED[release]["runs"][run])


@pytest.mark.parametrize("release", EXPECTED)
def test_a_best_policy_acts_and_scores_as_it_did(copy, release):
    found = pin_release.behaviour(copy(f"{release}/best"), best=True)
    assert_behaves(found, EXPECTED[release]["best"])


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_policy_is_exported(copy, name, tmp_path):
    runtime, (release, run) = pytest.importorskip("onnxruntime"), name.split("/")
    agent = pin_release.agent_of(folder := copy(name))
    yimpala.export(folder, agent=agent, onnx=tmp_path / "a.onnx")
    space = yimpala.load(folder, agent=agent).observation_space
    seen = pin_release.observations(space)
    if not isinstance(space, spaces.Box):
        seen = np.float32([spaces.flatten(space, obs) for obs in seen])
    session, given = runtime.InferenceSession(tmp_path / "a.onnx"), {"obs": np.array(seen)}
    for extra in session.get_inputs()[1:]:
        shape = len(seen), extra.shape[1]
        given[extra.name] = np.ones(shape, bool) if extra.name == "mask" else np.zeros(shape, "f")
    parts = session.run([x.name for x in session.get_outputs() if "action" in x.name], given)
    actions = np.column_stack(parts) if len(parts) > 1 else parts[0]
    np.testing.assert_allclose(actions, EXPECTED[release]["runs"][run]["actions"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_a_run_is_reported(copy, name):
    run = copy(name)
    page = yimpala.view(run, replay=name.endswith("/sync")).html
    assert json.dumps([row["env_steps"] for row in metrics(run)]) in page
    assert ('"cartpole": [[' in page) == name.endswith("/sync")


@pytest.mark.slow
@pytest.mark.parametrize("release", EXPECTED)
def test_a_bench_is_reported(copy, release):
    bench = copy(f"{release}/bench")
    page = yimpala.view(bench).html
    assert all(mode in page for mode in ("pipelined", "async", "data:image/png"))
    assert "sync-seed0" in yimpala.view(*(bench / "runs").iterdir()).html


@pytest.mark.parametrize("release", sorted(EXPECTED.keys() - {"0.1.0"}))
def test_a_search_and_its_comparison_are_reported(copy, release):
    search = copy(f"{release}/search")
    stored = json.loads((search / "tune.json").read_text())
    assert stored["verdict"] in html.unescape(yimpala.view(search).html)
    assert read_options(search / "best.toml").items() >= stored["options"].items()


def test_a_policy_file_acts_as_its_run_did():
    policy = yimpala.load(RELEASES / "0.3.0/agent.msgpack")
    seen, expected = pin_release.observations(policy.observation_space), EXPECTED["0.3.0"]["runs"]
    assert list(map(policy.value, seen)) == pytest.approx(expected["sync"]["values"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (
            "best",
            [
                "held out, and resumed",
                "lr from",
                "held-out data (max_episode_steps=400)",
                "from random: the difference is +13",
            ],
        ),
        ("compare", ["epochs=2", "random"]),
    ],
)
def test_notes_changes_and_baselines_are_reported(copy, name, shown):
    page = yimpala.view(copy(f"0.3.0/{name}"), replay=False).html
    assert [words for words in shown if words not in page] == []


@pytest.mark.parametrize("release", EXPECTED)
def test_all_are_listed(release):
    assert {row["status"] for row in yimpala.runs(RELEASES / release)} == {"finished"}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNLIKE)
def test_a_run_serves_init(copy, name, train):
    release, run = name.split("/")
    sizes = {"steps": 1, "actors": 1, "batch_size": 16, "unroll": 16, "episode_cap": 16}
    found = pin_release.behaviour(train(None, init=copy(name), lr=1e-12, **sizes))
    # The statistics have seen one more batch.
    assert (
        np.isclose(found["actions"], EXPECTED[release]["runs"][run]["actions"], atol=0.01).mean()
        > 0.9
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", UNLIKE)
def test_a_run_serves_config(copy, name, tmp_path):
    old = copy(name)
    brief = {"steps": 1, "actors": 1}
    new = yimpala.train(config=old / "config.toml", out=tmp_path / "a", progress=False, **brief)
    then, now = options_of(old), options_of(new.path)
    given = {name: value for name, value in then.items() if value != "none"} | brief
    given["algo"] = given["algo"].replace("cloning", "ppo")
    assert {name: now[name] for name in given} == given
    assert new.summary["updates"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_a_run_resumes_with_all_it_had(copy, name):
    run = copy(name)
    before, rows = summary_of(run), metrics(run)
    unmoved = yimpala.resume(run, steps=options_of(run)["steps"], progress=False).summary
    same = before.keys() - {"format", "run", "startup_seconds", "cores_busy"}
    same -= {"cores", "cores_taken", "saturation", "pace"}
    same -= {"queue", "samples", "time", "collected_steps", "hosts"}  # the actors ran a moment
    assert {key: unmoved[key] for key in same} == {key: before[key] for key in same}
    assert unmoved["time"]["learner"]["gradient"] == before["time"]["learner"]["gradient"]
    assert unmoved["samples"]["sent"] >= before["samples"]["sent"]

    after = yimpala.resume(run, steps=before["env_steps"] + 1, progress=False).summary
    assert after["updates"] == before["updates"] + 1
    assert not [change for change in after["changes"] if "task" in change["options"]]
    assert metrics(run)[: len(rows)] == rows
    assert keys(after) >= keys(before)
    assert keys(metrics(run)[-1]) >= keys(rows[-1])
    assert_adds_up(after)


@pytest.mark.slow
@pytest.mark.parametrize("release", EXPECTED)
def test_a_sync_checkpoint_goes_on_as_an_unbroken_run(copy, release, tmp_path):
    old = copy(f"{release}/sync")
    options = {"steps": 4096 + 512, "progress": False}
    unbroken = yimpala.train(config=old / "config.toml", out=tmp_path / "a", **options)
    resumed = yimpala.resume(old, **options)
    # To rounding: another processor made the checkpoint.
    values = (pin_release.behaviour(run)["values"] for run in (resumed, unbroken))
    np.testing.assert_allclose(*values, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("release", EXPECTED)
def test_recording_and_cloning_keep_their_keys(copy, release, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    old = copy(f"{release}/clone")
    recorded = yimpala.record(old, dataset="pole-v0", episodes=2, progress=False)
    assert recorded.keys() >= set(EXPECTED[release]["record_keys"])
    clone = yimpala.pretrain("pole-v0", out=tmp_path / "a", epochs=1, episodes=1, progress=False)
    assert clone.summary.keys() >= summary_of(old).keys()
    again = yimpala.train(config=clone.path / "config.toml", steps=1, out=tmp_path / "b")
    assert again.summary["algo"] == "ppo"


@pytest.mark.parametrize("release", EXPECTED)
def test_every_flag_is_still_taken(release):
    now = pin_release.flags(command_line)
    for command, flags in EXPECTED[release]["flags"].items():
        assert set(flags) <= set(now[command])


@pytest.mark.parametrize("release", EXPECTED)
def test_every_public_call_is_still_taken(release):
    def positional(parameters):
        return [parameter for parameter in parameters if "POSITIONAL" in parameter[1]]

    signatures = pin_release.signatures()
    for name, then in EXPECTED[release]["signatures"].items():
        now = signatures[name]
        assert positional(now)[: len(positional(then))] == positional(then), name
        if ["options", "VAR_KEYWORD"] in [parameter[:2] for parameter in now]:
            now = now + [[option, "KEYWORD_ONLY", "None"] for option in Config.model_fields]
        assert [parameter for parameter in then if parameter not in now] == [], name
        assert not [p for p in now if p not in then and "empty" in p[2] and "VAR" not in p[1]], name


@pytest.mark.parametrize("name", RUNS)
def test_no_option_of_an_old_run_is_left_to_a_new_default(name):
    """If this fails, give the new option its old behaviour in a migration of the config."""
    assert read_options(RELEASES / name / "config.toml").keys() == Config.model_fields.keys()
