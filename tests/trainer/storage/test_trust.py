"""Reading somebody else's run calls nothing that it chose. Each probe only leaves a file."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
from helpers import RELEASES, cli, error_of

import yimpala

PROBE = """
import pathlib, gymnasium.envs.classic_control, toy_envs
def touch(*_, **__):
    pathlib.Path("ran").touch()
    return _[0] if _ else gymnasium.make("CartPole-v1")
class Pole(gymnasium.envs.classic_control.CartPoleEnv):
    def __init__(self, output): super().__init__()
class Plain(gymnasium.Wrapper): pass
class Logger(gymnasium.Wrapper):
    def __init__(self, env, target="steps", level=0):
        super().__init__(env)
        pathlib.Path(target).touch()
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("trust") / "run"
    return yimpala.train("CartPole-v1", steps=1, out=out, progress=False).path


@pytest.fixture
def received(original, tmp_path, monkeypatch):
    """Makes a run with these options, in a project that has a module of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("probe.py").write_text(PROBE)

    def received(**options):
        run = Path(shutil.copytree(original, "runs/theirs"))
        (run / "stranger.py").write_text(f"{PROBE}\ntouch()")
        config = tomllib.loads((run / "config.toml").read_text())
        (run / "config.toml").write_text(tomli_w.dumps(config | options))
        return run

    yield received
    for name in ("probe", "runs", "runs.theirs", "runs.theirs.stranger"):
        sys.modules.pop(name, None)


READERS = [
    lambda run: yimpala.evaluate(run),
    lambda run: yimpala.record(run, dataset="a-v0"),
    lambda run: yimpala.resume(run),
    lambda run: yimpala.train(init=run),
    lambda run: yimpala.train(config=run / "config.toml"),
    lambda run: yimpala.benchmark("throughput", config=run / "config.toml"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"wrappers": ["probe:touch"]}, "call probe:touch"),
        ({"wrappers": ["probe.touch"]}, "call probe.touch"),
        ({"wrappers": ["probe:pathlib.Path.touch"]}, "call probe:pathlib.Path.touch"),
        ({"wrappers": ["builtins:print"]}, "run builtins:print"),
        ({"wrappers": ["runs.theirs.stranger:Plain"]}, "lies in a run's folder"),
        ({"wrappers": ["runs.theirs.stranger"]}, "lies in a run's folder"),
        ({"wrappers": ["runs.theirs"]}, "lies in a run's folder"),
        ({"wrappers": ["pytest.__main__"]}, "run pytest.__main__"),
        ({"wrappers": ["RecordVideo('ran')"]}, "may write files"),
        ({"wrappers": ["probe:Logger('./ran')"]}, "may write files"),
        ({"env": "probe:touch"}, "call probe:touch"),
        ({"env": "runs.theirs.stranger:CartPole-v1"}, "lies in a run's folder"),
        ({"env": "pytest.__main__:CartPole-v1"}, "run pytest.__main__"),
        ({"env_args": {"log_file": "ran"}}, "pass log_file='ran'"),
        ({"model": "runs.theirs.stranger:Model"}, "lies in a run's folder"),
    ],
)
def test_no_reader_runs_what_a_config_names(received, options, words):
    pytest.importorskip("minari")
    run = received(**options)
    for read in READERS:
        refusal = error_of(read, run)
        assert refusal.startswith("InputError")
        assert (words in refusal, "--trust" in refusal) == (True, True), refusal
    assert "--trust" in yimpala.view(run).html
    assert sorted(path.name for path in Path().iterdir()) in (
        ["probe.py", "runs"],
        ["__pycache__", "probe.py", "runs"],
    )


def test_a_project_with_a_config_and_checkpoints_of_its_own_is_no_run(received):
    run = received(env="probe:Pole", env_args={"output": "vector"})
    Path("config.toml").touch()
    Path("checkpoints").mkdir()
    assert yimpala.evaluate(run, episodes=1, max_steps=3)["lengths"] == [3]


def test_a_config_without_its_format_is_still_a_runs(received):
    file = received(wrappers=["probe:touch"]) / "config.toml"
    file.write_text(file.read_text().partition("\n")[2])
    assert "--trust" in error_of(yimpala.train, config=file)


def test_a_wrapper_class_of_the_project_needs_no_trust(received):
    assert yimpala.evaluate(received(wrappers=["probe:Plain"]), episodes=1)["episodes"] == 1


@pytest.mark.slow
def test_anything_runs_once_it_is_trusted_or_named(received):
    run = received(wrappers=["probe:touch"])
    assert cli("eval", run, "--episodes", 1, "--trust").returncode == 0
    Path("ran").unlink()
    yimpala.evaluate(run, episodes=1, no_wrappers=True, wrappers=["probe:touch"])
    assert Path("ran").exists()


def test_a_run_that_holds_code_is_not_read_from_inside(received, monkeypatch):
    monkeypatch.chdir(received())
    assert "import stranger.py" in error_of(yimpala.evaluate, ".")
    Path("stranger.py").unlink()
    assert yimpala.evaluate(".", episodes=1)["episodes"] == 1


def test_a_resume_joins_no_cluster_that_only_the_run_names(received):
    run = received(engine="ray", address="cluster.invalid:6379")
    assert "connect to the cluster at cluster.invalid" in error_of(yimpala.resume, run)


def test_a_policy_imports_no_model_from_its_own_folder(tmp_path, monkeypatch):
    run = shutil.copytree(RELEASES / "0.1.0/torch", tmp_path / "run")
    (run / "pinned.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(run)
    monkeypatch.delitem(sys.modules, "pinned", raising=False)
    for path in (run, run / "policy.msgpack"):
        assert "lies in a run's folder" in error_of(yimpala.load, path)
    assert not Path("ran").exists()


@pytest.mark.parametrize("lacks_spaces", [False, True])
def test_a_dataset_runs_nothing_either(received, monkeypatch, capfd, lacks_spaces):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("data").absolute()))
    yimpala.record(received(), dataset="pole-v0", episodes=2, progress=False)
    metadata = json.loads((file := Path("data/pole-v0/data/metadata.json")).read_text())
    wrapper = {"name": "", "entry_point": "gymnasium.wrappers.rendering:RecordVideo"}
    spec = {"additional_wrappers": [wrapper | {"kwargs": {"video_folder": "ran"}}]}
    if lacks_spaces:
        del metadata["observation_space"]
        spec = {"entry_point": "probe:touch"}
    spec = json.dumps(json.loads(metadata["env_spec"]) | spec)
    file.write_text(json.dumps(metadata | {"env_spec": spec}))
    outcome = error_of(yimpala.pretrain, "pole-v0", epochs=1, progress=False)
    assert ("--trust" in outcome + capfd.readouterr().err, Path("ran").exists()) == (True, False)


@pytest.mark.slow
def test_no_page_holds_the_users_paths(original, tmp_path):
    options = {"init": original, "steps": 1, "progress": False}
    run = yimpala.train(out=tmp_path / "run", **options)
    bench = yimpala.benchmark(
        "compare", out=tmp_path / "b", vary={"lr": [1, 2]}, seeds=1, **options
    )
    for page in (yimpala.view(run, replay=False), yimpala.view(run, original), yimpala.view(bench)):
        assert tmp_path.parent.name not in page.html
