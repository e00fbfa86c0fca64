"""A folder from someone else, with stray files, links and cut files, changes nothing outside it."""

import contextlib
import os
import random
import shutil
import sys
from pathlib import Path

import pytest
import waiting_envs
from helpers import contents, error_of

import yimpala
from yimpala.core.errors import InputError, RunError

QUIET = {"progress": False}
SMALL = {"hidden": 8, "mode": "sync", "actors": 1, "batch_size": 64, **QUIET}
STRANGER = """
import pathlib, waiting_envs
pathlib.Path("ran").touch()
class Env(waiting_envs.Server): pass
"""
NAMES = (
    *("config.toml", "bench.json", "tune.json", "summary.json", "metrics.jsonl", "metrics.csv"),
    *("policy.msgpack", "best.msgpack", "checkpoints", "replay", "replay/until-1", "scores"),
    *("tensorboard", ".lock", ".summary.json.tmp", ".policy.msgpack.tmp", "report.html", "runs"),
    *("trials", "evaluations.json", "config-000000000000.toml", "bench.png", "best.toml"),
)
DQN = {"algo": "dqn", "steps": 128, "csv": True, **SMALL}
STUDY = {"vary": {"lr": [0.001, 0.002]}, "seeds": 1, "jobs": 1, "steps": 64, **SMALL}


def bench(out):
    return yimpala.benchmark("compare", "CartPole-v1", out=out, **STUDY)


def search(out):
    return yimpala.tune("CartPole-v1", out=out, trials=2, **STUDY)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    pytest.importorskip("optuna")
    root = tmp_path_factory.mktemp("originals")
    yimpala.train("CartPole-v1", out=root / "run", **DQN)
    bench(root / "bench")
    search(root / "search")
    return root


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder, beside a folder of the user's own files."""
    for name in ("project", "own/folder"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("notes.txt", "folder/agent.msgpack", "folder/000000000000.msgpack"):
        (tmp_path / "own" / name).write_text("mine")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    yield tmp_path / "own"
    for name in [name for name in sys.modules if name.startswith("theirs")]:
        del sys.modules[name]


def received(originals, kind, names_stranger=False):
    folder = Path(shutil.copytree(originals / kind, "theirs"))
    (folder / "stranger.py").write_text(STRANGER)
    for file in folder.rglob("*.toml") if names_stranger else ():
        file.write_text(file.read_text().replace('"CartPole-v1"', '"theirs.stranger:Env"'))
    return folder


def spoil(folder, own, rng):
    """One change, to a file that is there or to a name that yimpala uses."""
    present = sorted(path for path in folder.rglob("*") if path.suffix != ".py")
    inner = rng.choice([folder, *(path.parent for path in present if path.name == "config.toml")])
    path = rng.choice(present) if rng.random() < 0.3 else inner / rng.choice(NAMES)
    change = rng.choice(["stray", "cut", "pipe", "link", "link", "link"])
    if not path.parent.resolve().is_relative_to(folder.resolve()) or not path.parent.is_dir():
        return
    data = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    if change == "link":
        path.symlink_to(own / rng.choice(["notes.txt", "folder", "folder", "new"]))
    elif change == "pipe":
        os.mkfifo(path)
    else:
        path.write_bytes(b"{}" if change == "stray" else data[: rng.randrange(len(data) + 1)])


def commands(folder, kind):
    runs = [file.parent for file in sorted(folder.rglob("config.toml"))][:1]
    yield lambda: yimpala.runs(Path())
    yield lambda: yimpala.view(folder, replay=False)
    for run in {folder, *runs}:
        yield lambda run=run: yimpala.evaluate(run, episodes=1)
        yield lambda run=run: yimpala.load(run, best=True)
        yield lambda run=run: yimpala.export(run, onnx="a.onnx")
        yield lambda run=run: yimpala.record(run, dataset="a-v0", episodes=1, **QUIET)
        yield lambda run=run: yimpala.train(init=run, steps=1, **QUIET)
        yield lambda run=run: yimpala.train(config=run / "config.toml", steps=1, **QUIET)
        yield lambda run=run: yimpala.resume(run, steps=400, **QUIET)
    if kind != "run":
        yield lambda: {"bench": bench, "search": search}[kind](folder)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("YIMPALA_TEST_SEEDS", 12))))
def test_no_command_writes_outside_or_runs_its_code(originals, project, seed):
    rng = random.Random(seed)
    kind, before = ("run", "run", "bench", "search")[seed % 4], contents(project)
    folder = received(originals, kind, names_stranger=rng.random() < 0.3)
    for _ in range(rng.randint(1, 3)):
        spoil(folder, project, rng)
    for command in commands(folder, kind):
        with contextlib.suppress(InputError, RunError):
            command()
    assert (contents(project), Path("ran").exists()) == (before, False)


@pytest.mark.parametrize("stray", ["bench.json", "tune.json"])
def test_a_stray_record_does_not_hide_a_run(originals, project, stray):
    run = received(originals, "run", names_stranger=True)
    (run / stray).write_text("{}")
    errors = [error_of(command) for command in commands(run, "run")]
    assert sum("lies in a run's folder" in error for error in errors) >= 4, errors
    assert (yimpala.runs(Path())[0]["kind"], Path("ran").exists()) == ("run", False)


@pytest.mark.parametrize(
    ("name", "target"),
    [("metrics.jsonl", "notes.txt"), ("replay", "folder"), ("checkpoints", "folder")],
)
def test_a_link_to_the_users_files_is_refused(originals, project, name, target):
    run, before = received(originals, "run"), contents(project)
    shutil.move(run / name, "elsewhere")
    (run / name).symlink_to(project / target)
    assert "outside the folder" in error_of(yimpala.resume, run, steps=400)
    assert contents(project) == before


@pytest.mark.parametrize("name", ["", "replay", "checkpoints"])
def test_a_run_that_was_moved_to_a_scratch_disk_goes_on(originals, project, name):
    run = received(originals, "run")
    shutil.move(run / name, scratch := project / "scratch")
    (run / name).symlink_to(scratch)
    (scratch / "agent.msgpack").write_text("mine")
    assert yimpala.resume(run, steps=400, keep_checkpoints=1, **QUIET).summary["env_steps"] >= 400
    assert (scratch / "agent.msgpack").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "is_allowed"),
    [
        (("pay", 10), True),
        (("set_wrapper_attr", "path_length", 3), True),
        (("note", "hard"), True),
        (("note", "../own/notes.txt"), False),
        (("note", ["Makefile"]), False),
        (("set_wrapper_attr", "log_file", "notes"), False),
        (("__repr__",), False),
    ],
)
def test_a_stored_call_needs_trust_unless_it_is_a_setting(project, call, is_allowed):
    Path("Makefile").touch()
    how = {"steps": 64, "out": "run", "on_update": lambda run: run.call_envs(*call)}
    yimpala.train(waiting_envs.Server, **how, **SMALL)
    error = error_of(yimpala.resume, "run", waiting_envs.Server, steps=128, **QUIET)
    assert error == "nothing" if is_allowed else "from its checkpoint. If you trust it" in error
