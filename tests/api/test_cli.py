import json
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, WITH_TOYS, assert_adds_up, cli, cli_in_process, metrics

import yimpala


def test_train_then_eval(tmp_path):
    run = tmp_path / "a run [é] 名"
    done = cli("train", "CartPole-v1", "--mode", "sync", "--actors", 2, "--out", run, "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["solved"]) == (0, True)
    assert "compiled CartPole" in done.stderr
    assert str(run) in done.stderr
    assert summary == json.loads((run / "summary.json").read_text())
    assert summary["steps_per_second"] == summary["env_steps"] / summary["train_seconds"]
    assert metrics(run)[-1]["env_steps"] == summary["env_steps"]
    assert_adds_up(summary)

    score = json.loads(cli("eval", run, "--episodes", 3, "--json").stdout)
    assert (score["episodes"], score["mean_return"] >= 475) == (3, True)

    again = cli("train", "--config", run / "config.toml", "--json", cwd=tmp_path)
    assert json.loads(again.stdout)["weights_sha256"] == summary["weights_sha256"]

    refused = cli("train", "CartPole-v1", "--out", run)
    assert (refused.returncode, "already exists" in refused.stderr) == (2, True)
    assert summary == json.loads((run / "summary.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train Cartpole-v1", "Did you mean 'CartPole-v1'?"),
        ("train nowhere:A-v0", "Cannot import 'nowhere'"),
        ("train toy_envs:Ragged-v0", "Sequence is not supported"),
        ("train toy_envs:PairOfActions-v0", "Text is not supported"),
        ("train toy_envs:OldReset-v0", "shimmy"),
        ("train toy_envs:FourValues-v0 --out run", "old Gym API"),
        ("train CartPole-v1 --actors 0", "Bad actors 0"),
        ("train CartPole-v1 --mode pipelined --max-staleness 0", "none could be trained on"),
        ("train CartPole-v1 --mode sync --queue-full drop-oldest", "wait for ever"),
        ("train CartPole-v1 --env-arg wind=3", "wind"),
        ("train CartPole-v1 --wrapper ClipRewards", "Did you mean 'ClipReward'?"),
        ("train CartPole-v1 --preset thruput", "Did you mean 'throughput'?"),
        ("train CartPole-v1 --out /dev/null/run", "Cannot make the folder"),
        ("eval nowhere", "not a run folder"),
        ("bench modes CartPole-v1 --tuned fast=a.toml", "MODE=FILE"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(tmp_path, arguments, message):
    done = cli_in_process(*arguments.split(), "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_what_an_environment_prints_stays_out_of_the_json(tmp_path):
    done = cli("train", "toy_envs:Chatty-v0", "--steps", 1, "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["updates"] == 1
    assert "from Python" in done.stderr
    assert "from C" in done.stderr


@pytest.mark.slow
def test_arguments_and_wrappers_hold_in_training_and_evaluation(tmp_path):
    wrapped = ("--env-arg", "reward=3", "--wrapper", "ClipReward(max_reward=2)", "--frame-stack", 4)
    done = cli_in_process(
        "train", "toy_envs:OneState-v0", *wrapped, "--steps", 100, "--out", tmp_path, "--json"
    )
    assert json.loads(done.stdout)["mean_return"] == 10
    assert json.loads(cli_in_process("eval", tmp_path, "--json").stdout)["mean_return"] == 10
    assert yimpala.load(tmp_path).observation_space.shape == (4, 1)


@pytest.mark.slow
def test_an_environment_defined_in_a_script_with_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium, toy_envs, yimpala\n"
        "class Mine(toy_envs.Counter): pass\n"
        "gymnasium.register('Mine-v0', Mine)\n"
        "gymnasium.register('Named-v0', '__main__:Mine')\n"
        "for env in Mine, 'Mine-v0', 'Named-v0':\n"
        "    print(yimpala.train(env, steps=500, actors=1).summary['mean_return'])\n"
    )
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=WITH_TOYS)
    assert output == b"6.0\n" * 3


@pytest.mark.slow
@pytest.mark.parametrize("native", ["--native", "--no-native"])
def test_the_example_from_the_current_folder(tmp_path, native):
    shutil.copy(ROOT / "examples/compiled_env.py", tmp_path)
    done = cli("train", "compiled_env:Puck-v0", native, "--mode", "sync", "--json", cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert (summary["solved"], summary["native"]) == (True, native == "--native")


@pytest.mark.slow
def test_with_nowhere_to_cache_it_says_so_and_trains_to_the_same_weights(tmp_path):
    env = {**WITH_TOYS, "HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null", "NUMBA_CACHE_DIR": ""}
    command = ["train", "CartPole-v1", "--mode", "sync", "--steps", 40_000, "--json"]
    compiled, cached = cli(*command, cwd=tmp_path, env=env), cli(*command, cwd=tmp_path)
    first = cli(*command, cwd=tmp_path, env=WITH_TOYS | {"NUMBA_CACHE_DIR": str(tmp_path / "new")})
    assert first.stderr.count("Compiling kernels") == 1  # however many processes share the work
    assert compiled.stderr.count("Compiling kernels. To keep them") == 1
    assert (
        len({json.loads(done.stdout)["weights_sha256"] for done in (compiled, cached, first)}) == 1
    )


def test_kernels_load_blas_without_the_rest_of_scipy_and_leave_that_whole():
    script = "import sys, yimpala.kernels.intrinsics; print('scipy.linalg' in sys.modules);"
    script += "import scipy.linalg; print('sgemm' in scipy.linalg.cython_blas.__pyx_capi__)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\nTrue\n"


def test_help_loads_nothing_heavy():
    script = "import sys, yimpala.cli; print({'yr', 'numba', 'gymnasium'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"


def test_a_missing_extra_gives_the_command_that_installs_it(tmp_path):
    (tmp_path / "Box2D.py").write_text("raise ImportError")
    done = cli("train", "LunarLander-v3", cwd=tmp_path)
    assert (done.returncode, 'pip install ".[box2d]"' in done.stderr) == (2, True)


def test_a_bad_argument_is_named_as_it_was_given(tmp_path):
    run = yimpala.train("CartPole-v1", steps=1, out=tmp_path, progress=False)
    for name in ("episodes", "max_steps"):
        with pytest.raises(yimpala.InputError, match=f"Bad {name} 0"):
            yimpala.evaluate(run, **{name: 0})
    with pytest.raises(yimpala.InputError, match="rng must be a generator"):
        yimpala.load(run).act([0, 0, 0, 0], sample=True, rng=1)
