"""A resume changes nothing until it has trained, and no replay buffer is deleted on a guess."""

import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import psutil
import pytest
import waiting_envs
from helpers import WITH_TOYS, alive, cli, contents, error_of, wait_until

import yimpala
from yimpala.core.behaviour import reachable_code
from yimpala.trainer.storage.folder import RunFolder
from yimpala.trainer.storage.writer import RunWriter

DQN = {"algo": "dqn", "batch_size": 64, "hidden": 8, "progress": False, "actors": 1}
MODULE = '''"""A task."""
import waiting_envs

def pay():
    return 1

def rule(obs):
    return 0

class Task(waiting_envs.Server):
    """It pays."""
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, pay(), *rest
'''


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("server") / "run"
    return yimpala.train("waiting_envs:Server", steps=600, csv=True, out=out, **DQN).path


@pytest.fixture
def run(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "run"))


def buffered(run):
    return sum(segment.rows for segment in RunFolder(run).checkpoint().replay)


@pytest.mark.slow
@pytest.mark.parametrize(("port", "status"), [(500, 1), (0, -signal.SIGKILL)])
def test_a_resume_that_fails_or_is_killed_leaves_the_run_as_it_was(run, port, status):
    RunFolder(run).checkpoint_file(10**6).write_bytes(b"damaged")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"updates": 99')
    before = contents(run)
    done = cli("resume", run, "--steps=900", f"--env-arg=port={port}", "--max-restarts=0")
    assert (done.returncode, contents(run)) == (status, before), done.stderr


@pytest.mark.slow
def test_a_kill_between_any_two_writes_leaves_the_old_run_or_the_new(
    original, tmp_path, monkeypatch
):
    write, copies = RunWriter.write, []

    def copying(folder, *arguments):
        write(folder, *arguments)
        copies.append(shutil.copytree(folder.path, tmp_path / str(len(copies))))

    monkeypatch.setattr(RunWriter, "write", copying)
    run = shutil.copytree(original, tmp_path / "run")
    yimpala.resume(run, steps=664, lr=0.5e-3, env_args={"port": 5000}, progress=False)
    folders = list(map(RunWriter, copies))
    for folder in folders:
        folder.take_waiting_config(print)
    states = {(f.checkpoint().learner.env_steps, f.settings()["lr"]) for f in folders}
    assert states == {(600, 1e-3), (664, 0.5e-3)}
    assert {buffered(copy) for copy in copies} == {600, 64}
    monkeypatch.undo()
    halfway = next(x for x in copies if buffered(x) == 64)
    assert yimpala.resume(halfway, steps=700, progress=False).summary["env_steps"] == 700
    assert (RunFolder(halfway).settings()["lr"], list(halfway.glob("config-*"))) == (0.5e-3, [])


@pytest.mark.slow
def test_an_edit_sets_the_buffer_aside_only_if_it_can_matter(tmp_path):
    def resumed(source, *words):
        (tmp_path / "task.py").write_text(source)
        done = cli("resume", "run", *words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stderr

    (tmp_path / "task.py").write_text(MODULE)
    words = "train task:Task --algo dqn --hidden 8 --steps 300 --keep-checkpoints 1 --out run"
    assert cli(*words.split(), cwd=tmp_path).returncode == 0
    run, harmless = tmp_path / "run", MODULE.replace("It pays", "Pays").replace("n 0", "n 2")
    assert "has changed" not in resumed(harmless, "--steps=400")
    assert buffered(run) == 400
    summary = run / "summary.json"  # a failure in between excuses no edit
    summary.write_text(summary.read_text().replace('"finished"', '"failed"'))
    edited = MODULE.replace("return 1", "return 100")
    assert "replay/until-400" in resumed(edited, "--steps=450")
    assert (buffered(run), any(run.glob("replay/until-400/*"))) == (50, True)
    assert "takes back" in resumed(edited, "--steps=500", "--keep-buffer")
    assert (buffered(run), list(run.glob("replay/until-*"))) == (500, [])


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("A task.", "Another text.", False),
        ("return 0", "return 1  # a better rule", False),
        (
            "import waiting_envs",
            "import waiting_envs\nif __name__ == '__main__':\n    print(rule)",
            False,
        ),
        ("return 1", "return 1.0", True),
        ("import waiting_envs", "import waiting_envs\nwaiting_envs.Walk.pause = None", True),
        ("def rule", "@register\ndef rule", True),
    ],
)
def test_only_code_that_the_environment_can_reach_counts(old, new, matters):
    before, after = (
        reachable_code({"m": x.encode()}, ["Task"]) for x in (MODULE, MODULE.replace(old, new))
    )
    assert (before != after) == matters


def test_a_lookup_by_name_may_reach_anything():
    source = MODULE.replace("pay(), *", "globals()['ru' + 'le'](0), *")
    edited = source.replace("return 0", "return 1")
    assert len({repr(reachable_code({"m": x.encode()}, ["Task"])) for x in (source, edited)}) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can find them")
@pytest.mark.parametrize("fault", ["raise", "crash", "none"])
def test_eval_leaves_no_simulator_behind(tmp_path, fault):
    arguments = f"--env-arg=folder={tmp_path}", f"--env-arg=fault={fault}", "--episodes=1"
    with psutil.Popen(
        [
            sys.executable,
            "-m",
            "yimpala",
            "eval",
            "random",
            "--env=waiting_envs:Launcher",
            *arguments,
        ],
        env=WITH_TOYS,
    ):
        pass
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    pids = [int(words[1]) for words in lines if words[0] == "started"]
    assert len(pids) == 2
    wait_until(lambda: not alive(psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)), 5)


def test_eval_leaves_an_environments_file_whole(tmp_path):
    cli(
        "eval",
        "random",
        "--env=waiting_envs:Counted",
        f"--env-arg=folder={tmp_path}",
        "--episodes=3",
    )
    assert [file.read_text().count("\n") for file in tmp_path.glob("steps-*")] == [21]


@pytest.mark.slow
def test_a_call_that_a_resume_only_fails_to_repeat_is_kept(tmp_path):
    def once(run):
        if run.metrics["updates"] == 1:
            run.call_envs("pay", 10)

    how = {"mode": "sync", "batch_size": 32, "progress": False}
    run = yimpala.train(waiting_envs.Server, steps=320, on_update=once, out=tmp_path / "run", **how)
    before = contents(run.path)
    broken = type("Server", (waiting_envs.Server,), {"pay": None})
    assert "call_envs('pay') failed" in error_of(yimpala.resume, run, broken, steps=400)
    assert contents(run.path) == before


def test_a_simulator_in_the_environments_own_file_counts():
    source = MODULE.replace("pay(), *", "run([sys.executable, __file__]), *")
    source += "if __name__ == '__main__':\n    pay()"
    edited = source.replace("return 1", "return 2")
    assert len({repr(reachable_code({"m": x.encode()}, ["Task"])) for x in (source, edited)}) == 2


@pytest.mark.slow
def test_keeping_the_buffer_through_an_edit_takes_back_no_older_one(run):
    def server(bonus):
        return lambda: gymnasium.wrappers.TransformReward(
            waiting_envs.Server(), lambda x: x + bonus
        )

    yimpala.resume(run, server(-100), steps=700, progress=False)
    yimpala.resume(run, server(-100.0), steps=800, keep_buffer=True, progress=False)
    assert (buffered(run), list(RunFolder(run).checkpoint().set_aside)) == (200, [600])
