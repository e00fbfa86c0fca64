"""A run does what it was asked to, or says that it has not."""

import functools
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
import tomli_w
import toy_envs
from gymnasium import spaces
from helpers import WITH_TOYS, cli, finishes, metrics, started

from yimpala.trainer.storage.folder import RunFolder

BROKEN = ("train", "faulty_envs:Broken-v0", "--actors", 1, "--batch-size", 64)


def test_a_run_whose_actors_only_fail_fails_however_short(tmp_path):
    fault = ("--env-arg", "fault=raise in step", "--max-restarts", 99)
    done = cli(*BROKEN, *fault, "--seconds", 0.5, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.rstrip().endswith("EOFError: the simulator broke")


def test_a_healthy_run_that_is_too_short_warns(train, capsys):
    assert train(seconds=0.1, step_delay=1).summary["updates"] == 0
    assert "its policy is untrained" in capsys.readouterr().err


def test_a_fault_that_keeps_coming_back_ends_the_run(tmp_path):
    fault = ("--env-arg", "fault=nan observation", "--env-arg", "every=300", "--max-restarts", 2)
    with started(*BROKEN, *fault, "--quiet", "--out", tmp_path / "run") as process:
        assert finishes(process, 60) == 1
        assert "an observation that is NaN" in process.stderr.read().splitlines()[-1]


@pytest.mark.parametrize("env", ["Switches-v0", "Inheriting-v0"])
@pytest.mark.parametrize(("no", "yes"), [("FALSE", "on"), ("no", "true")])
def test_words_are_booleans_only_where_the_parameter_is_one(tmp_path, env, no, yes):
    arguments = [f"flag={no}", f"typed={yes}", "country=NO", "mode=true"]
    flags = [word for argument in arguments for word in ("--env-arg", argument)]
    done = cli("train", f"faulty_envs:{env}", *flags, "--steps", 20, "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["mean_return"] == 5 * 1111


def test_init_keeps_the_arguments_that_are_not_given_again(train):
    first = train("faulty_envs:Switches-v0", env_args={"country": "NO", "bonus": 1}, steps=1)
    assert train(None, init=first, env_args={"bonus": 2}, steps=20).summary["mean_return"] == 510


@pytest.mark.parametrize("size", [1e-6, 1e-11])
def test_a_faint_cue_is_learnt(train, size):
    cues = np.float32([[-size, 3], [size, 3]])
    env = functools.partial(
        toy_envs.Match, spaces.Box(-9, 9, (2,)), cues, spaces.Discrete(2), [0, 1]
    )
    summary = train(env, mode="sync", actors=1, steps=20_000).summary
    assert summary["mean_return"] > 0.9


def test_buffers_and_frozen_parameters_stay_as_they_are(train):
    torch = pytest.importorskip("torch")

    class Partly(torch.nn.Module):
        def __init__(self, shape, outputs):
            super().__init__()
            self.trained = torch.nn.Linear(*shape, outputs)
            self.frozen = torch.nn.Parameter(torch.zeros(3), requires_grad=False)
            self.register_buffer("buffer", torch.zeros(3))

        def forward(self, obs):
            return self.trained(obs) + self.frozen + self.buffer

    run = train(model=Partly, critic="shared", actors=1, steps=1)
    params = RunFolder(run).policy().weights.params
    assert params[:3].tolist() == params[-3:].tolist() == [0, 0, 0]


def test_rows_show_the_queue_as_the_learner_found_it_and_all_that_was_collected(train):
    rows = metrics(train(steps=40_000, epochs=50))
    assert max(row["queue_depth"] for row in rows) == 2
    rows += metrics(train(steps=1))
    assert all(row["collected_steps"] >= row["env_steps"] for row in rows)


def test_a_damaged_kernel_cache_is_made_again(tmp_path):
    script = "import numpy as np; from yimpala.policy.normalise import Statistics as S;"
    script += "print(S.empty(1).including(np.float32([[1], [3]]), np.ones(1)).table[1])"
    variables = WITH_TOYS | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for pattern in ("none", "*.nbc"):
        for file in tmp_path.rglob(pattern):
            file.write_bytes(b"")
        done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
        assert (done.stdout, done.stderr) == (b"[2.]\n", b"")
        assert [file.stat().st_size > 0 for file in tmp_path.rglob("*.nb?")] == [True] * 2


def test_an_eoferror_is_not_taken_for_ctrl_c(train, tmp_path):
    run = train("faulty_envs:Broken-v0", steps=1, actors=1).path
    config = run / "config.toml"
    config.write_text(
        config.read_text().replace("[env_args]", '[env_args]\nfault = "raise in step"')
    )
    done = cli("eval", run)
    assert (done.returncode, done.stderr.splitlines()[-1:]) == (
        1,
        ["EOFError: the simulator broke"],
    )


@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ({"algo": "impala", "ppo_clip": 0.1, "episode_cap": 9}, ["ppo_clip", "episode_cap"]),
        ({"algo": "reinforce", "value_cost": 1, "gae_lambda": 0.5}, ["value_cost", "gae_lambda"]),
        ({"mode": "sync", "max_staleness": 3}, ["max_staleness"]),
        ({"replay_size": 9999, "log_std": -1}, ["replay_size", "log_std"]),
        ({"algo": "impala", "ppo_clip": 0.2}, []),
        ({"algo": "ppo", "ppo_clip": 0.1, "max_staleness": 3}, []),
    ],
)
def test_an_option_that_does_not_apply_gets_a_warning(train, capsys, tmp_path, options, ignored):
    def warned():
        return re.findall(r"Warning: (\w+) does not apply", capsys.readouterr().err)

    run = train(steps=1, **options)
    assert sorted(warned()) == sorted(ignored)
    train(config=run.path / "config.toml")
    assert warned() == []
    (tmp_path / "own.toml").write_text(tomli_w.dumps(options))
    train(config=tmp_path / "own.toml", steps=1)
    assert sorted(warned()) == sorted(ignored)


def test_overlapping_runs_give_blas_its_threads_back(train):
    def threads():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    train(steps=1)
    before = threads()
    both, first_done = threading.Barrier(2), threading.Event()

    def second(_row):
        both.wait(60)
        return first_done.wait(60)

    with ThreadPoolExecutor(1) as pool:
        later = []

        def first(_row):
            later.append(pool.submit(train, steps=1, callback=second))
            both.wait(60)

        train(steps=1, callback=first)
        during = threads()
        first_done.set()
        later[0].result()
        assert (during, threads()) == ({1}, before)
