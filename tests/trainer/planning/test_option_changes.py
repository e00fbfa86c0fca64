"""Options that a resume changes."""

import contextlib
import json

import pytest
from helpers import assert_adds_up, cli, cli_in_process, metrics
from scoring_envs import Split

import yimpala
from yimpala.trainer.storage.folder import RunFolder


def test_a_resume_changes_options_and_records_them(train):
    run = train(steps=20_000, actors=1, lr_schedule="constant", note="first")
    steps, envs = run.summary["env_steps"], run.summary["envs_per_actor"]
    changes = {"lr": 1e-4, "entropy_cost": 0.1, "actors": 2, "mode": "sync", "note": "second"}
    summary = yimpala.resume(run, steps=60_000, hidden=[64, 64], progress=False, **changes).summary
    assert_adds_up(summary)
    assert (summary["mode"], summary["note"]) == ("sync", "second")
    assert (summary["actors"], summary["envs_per_actor"]) == (2, envs // 2)
    [change] = summary["changes"]
    assert (change["env_steps"], change["options"]["actors"]) == (steps, {"old": 1, "new": 2})
    assert "note" not in change["options"]
    later = [row for row in metrics(run) if row["env_steps"] > steps]
    assert {(row["lr"], row["staleness_max"]) for row in later} == {(1e-4, 0)}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "dqn"])
def test_a_resume_learns_the_changed_environment(train, algo):
    small = {"mode": "sync", "actors": 1, "batch_size": 64, "hidden": 16, "lr": 0.01, "algo": algo}
    run = train(
        Split, env_args={"size": 2}, steps=300, **small, **{"dqn": {"warmup": 0}}.get(algo, {})
    )
    summary = yimpala.resume(run, Split, env_args={"wanted": 0}, steps=4000, progress=False).summary
    assert summary["changes"][0]["options"]["env_args"]["new"] == {"size": 2, "wanted": 0}
    assert yimpala.evaluate(run, Split, episodes=1)["mean_return"] == 1
    assert len(list(run.path.glob("best-until-*"))) == 1
    kept = sum(segment.rows for segment in RunFolder(run).checkpoint().replay)
    assert kept <= summary["env_steps"] - run.summary["env_steps"]


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_another_id_brings_its_own_target(train):
    run = train("CartPole-v0", mode="sync")
    done = cli_in_process("resume", run.path, "--env", "CartPole-v1", "--json")
    summary = json.loads(done.stdout)
    assert (summary["env"], summary["target_return"]) == ("CartPole-v1", 475)
    assert summary["steps_to_target"] > run.summary["env_steps"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": 8}, "hidden cannot change.*--init"),
        ({"algo": "ppo"}, "algo cannot change.*--init"),
        ({"gamma": 0.5}, "gamma cannot change"),
        ({"entropy_cost": 0.5}, "entropy_cost cannot change"),
        ({"preset": "none"}, "preset cannot change"),
        ({"actors": "none"}, "cannot unset actors"),
        ({"lrr": 1}, "Did you mean 'lr'"),
        ({"env": "CartPole-v1"}, "the run was trained on"),
        ({"env_args": {"x": 1}}, "unexpected keyword"),
    ],
)
def test_a_refused_change_leaves_the_run_as_it_was(soft, change, message):
    before = (soft.path / "config.toml").read_bytes()
    with pytest.raises(yimpala.InputError, match=message):
        yimpala.resume(soft, steps=100, **change)
    assert (soft.path / "config.toml").read_bytes() == before


@pytest.fixture(scope="module")
def soft(tmp_path_factory):
    out = tmp_path_factory.mktemp("soft") / "run"
    return yimpala.train("Pendulum-v1", algo="sac", steps=1, out=out, progress=False)


@pytest.mark.slow
def test_no_change_loses_or_freezes_the_best_policy(train):
    how = {"mode": "sync", "eval_env_args": {"max_episode_steps": 400}}
    run = train(steps=1, **how)
    with pytest.raises(yimpala.InputError, match="nothing left to train"):
        yimpala.resume(run, env_args={"max_episode_steps": 300})
    with pytest.raises(yimpala.InputError, match="needs eval_every"):
        yimpala.resume(run, eval_every="none")
    first = (run.path / "best.msgpack").read_bytes()
    done = cli_in_process(
        "resume", run.path, "--steps", 1e5, "--eval-env-arg", "none", "--eval-every", "none"
    )
    assert done.returncode == 0, done.stderr
    [kept] = run.path.glob("best-until-*")
    assert kept.read_bytes() == first != (run.path / "best.msgpack").read_bytes()
    assert RunFolder(run).evaluations() == []


@pytest.mark.slow
def test_a_changed_argument_imports_nothing_that_is_not_trusted(train, tmp_path):
    run = train(steps=1).path
    (run / "hidden.py").write_text("open('ran', 'w')")
    config = (run / "config.toml").read_text()
    (run / "config.toml").write_text(config.replace("CartPole-v1", f"{run.name}.hidden:Env"))
    done = cli("resume", run.name, "--env-arg", "a=b", "--steps", 1e5, cwd=run.parent)
    assert ("--trust" in done.stderr, (run.parent / "ran").exists()) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("failed", [False, True])
def test_an_edit_sets_the_buffer_aside_even_after_a_failure(tmp_path, failed):
    def fail(run):
        if failed:
            raise EOFError

    small = {"mode": "sync", "actors": 1, "batch_size": 64, "hidden": 4, "progress": False}
    with contextlib.suppress(EOFError):
        yimpala.train(lambda: Split(1), algo="dqn", steps=64, out=tmp_path, on_update=fail, **small)
    yimpala.resume(tmp_path, lambda: Split(0), steps=128, progress=False)
    kept = sum(segment.rows for segment in RunFolder(tmp_path).checkpoint().replay)
    assert (kept, (tmp_path / "replay" / "until-64").is_dir()) == (64, True)
