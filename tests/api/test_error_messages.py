"""A mistake or a broken machine gets one line that says what to do, or simply works."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from helpers import COMMAND, RELEASES, ROOT, WITH_TOYS, cli, cli_in_process, error_of, summary_of

import yimpala
from yimpala.flags import given


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("CartPole-v1 --env-arg x={[1]:2}", 2, "unhashable"),
        ("CartPole-v1 --wrapper ClipReward({[1]:2})", 2, "Cannot read the wrapper"),
        ("CartPole-v1 --unroll 1e9", 2, "Lower unroll"),
        ("faulty_envs:Switches-v0 --env-arg typed=maybe --steps 1", 2, "write true or false"),
        ("faulty_envs:Unchecked-v0", 2, "lacks the key 'goal'"),
        ("faulty_envs:Keyless-v0", 2, "['a', 'goal']"),
        ("faulty_envs:Agents-v0", 2, "PettingZoo"),
        ("faulty_envs:Missions-v0", 2, "minigrid.wrappers:ImgObsWrapper"),
        ("faulty_envs:Broken-v0 --env-arg 'fault=vector reward'", 2, "a reward is one number"),
        ("toy_envs:Overreach-v0", 1, "Overreach.advance"),
        ("toy_envs:Overreach-v0 --no-native", 1, "Overreach.advance"),
        ("faulty_envs:BadStart-v0", 1, "BadStart.start"),
    ],
)
def test_the_last_line_names_the_cause(tmp_path, arguments, status, message):
    done = cli_in_process(
        "train", *shlex.split(arguments), "--actors=1", "--max-restarts=0", cwd=tmp_path
    )
    assert message in done.stderr.splitlines()[-1]
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)


def test_stable_baselines3s_name_for_arguments_is_answered(train):
    assert "Did you mean 'env_args'?" in error_of(train, env_kwargs={"g": 3})


@pytest.mark.slow
def test_a_close_that_raises_is_a_warning(tmp_path):
    fault = ("--env-arg", "fault=raise in close")
    done = cli_in_process("train", "faulty_envs:Broken-v0", *fault, "--steps", 1, "--out", tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
    assert "close() raised EOFError('the simulator broke')" in done.stderr
    assert cli_in_process("eval", tmp_path, "--episodes", 1).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "status", "said"),
    [(">&-", 0, "Mean return"), (">&- 2>&- <&-", 0, ""), (">/dev/full", 1, "Error: Cannot print")],
)
def test_eval_with_nowhere_to_print(train, redirection, status, said):
    command = shlex.join([*COMMAND, "eval", str(train(steps=1).path), "--episodes=1"])
    done = subprocess.run(f"{command} {redirection}", shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith(said)) == (status, True)
    assert len(done.stderr.splitlines()) <= 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_folder_whose_name_is_not_utf_8(tmp_path):
    run = tmp_path / os.fsdecode(b"caf\xe9")
    done = cli("train", "CartPole-v1", "--steps", 1, "--out", run, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["run"] == summary_of(run)["run"] == str(run)
    for command in (("resume", run), ("eval", run), ("report", run, "--out", run / "a.png")):
        assert cli(*command).returncode == 0
    bench = ("bench", "scaling", "CartPole-v1", "--actors=1", "--seeds=1", "--steps=1")
    assert cli(*bench, "--out", run / "bench").returncode == 0


@pytest.mark.parametrize("key", ["status", "env", "staleness"])
def test_a_summary_that_lacks_a_key(train, key):
    run = train(steps=1)
    (run.path / "summary.json").write_text(
        json.dumps({k: v for k, v in run.summary.items() if k != key})
    )
    assert re.match(rf"InputError: .*`{key}`.*yimpala resume", error_of(yimpala.view, run))
    yimpala.resume(run, progress=False)
    assert "finished" in yimpala.view(run, replay=False).html


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "before"), [("fork", "pass"), ("fork", "work(9)"), ("spawn", "work(9)")]
)
def test_train_inside_a_pool(tmp_path, method, before):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing, yimpala
def work(seed):
    options = dict(steps=1, actors=1, native=seed % 2 == 0, progress=False)
    return yimpala.train("CartPole-v1", seed=seed, **options).summary["updates"]
if __name__ == "__main__":
    {before}
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        print(pool.map_async(work, range(2)).get(60))
""")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "[1, 1]\n", done.stderr


def on_a_full_disk(folder, variable, *command):
    """Runs a command with this variable naming a folder that has room for next to nothing."""
    prepare = 'mount -t tmpfs -o size=8k x "$0" && head -c 4096 /dev/zero >"$0/a" && exec "$@"'
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", prepare, folder]
    if subprocess.run(["env", *words, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux's mount namespaces")
    variables = WITH_TOYS | {variable: str(folder)}
    return subprocess.run([*words, *command], env=variables, capture_output=True, text=True)


@pytest.mark.slow
def test_a_full_disk_under_the_kernel_cache(train, tmp_path):
    run = train(steps=1).path
    done = on_a_full_disk(tmp_path / "run0/checkpoints", "NUMBA_CACHE_DIR", *COMMAND, "eval", run)
    assert (done.returncode, done.stdout[:11]) == (0, "Mean return")
    assert re.fullmatch(r"Warning: cannot keep .* No space left .*NUMBA_CACHE_DIR.\n", done.stderr)


@pytest.mark.slow
def test_a_full_disk_under_the_temporary_folder(tmp_path):
    (full := tmp_path / "full").mkdir()
    stock = ("train", "CartPole-v1", "--no-native", "--steps=1", "--out", tmp_path / "run")
    assert on_a_full_disk(full, "TMPDIR", *COMMAND, *stock).returncode == 0
    bench = RELEASES / "0.1.0/bench"
    done = on_a_full_disk(full, "TMPDIR", *COMMAND, "report", bench, "--out", tmp_path / "a.html")
    assert done.stderr.endswith("is full. Set TMPDIR to another.\n")


@pytest.mark.slow
def test_a_renderer_is_chosen_before_the_environment_is_imported(train, tmp_path, monkeypatch):
    pytest.importorskip("imageio_ffmpeg")
    for name in ("DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    run = train("faulty_envs:Graphics-v0", steps=1, actors=1)
    assert error_of(yimpala.evaluate, run, episodes=1, video=tmp_path / "a.gif") == "nothing"


@pytest.mark.slow
def test_a_mujoco_warning_is_shown_once(tmp_path):
    pytest.importorskip("mujoco")
    script = """if 1:
        import gymnasium, yimpala

        class Unstable(gymnasium.Wrapper):
            def step(self, action):
                self.unwrapped.data.qacc_warmstart[:] = self.unwrapped.data.qvel[:] = 1e30
                return super().step(action)

        env = lambda: Unstable(gymnasium.make("InvertedPendulum-v5", max_episode_steps=2))
        yimpala.train(env, steps=200, actors=1, batch_size=128, out="run", progress=False)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, (done.stdout + done.stderr).count(b"unstable")) == (0, 1)
    assert [file.name for file in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("highway-fast-v0", "write package:highway-fast-v0"),
        ("mixed-tasks:A-v0", "Did you mean mixed_tasks:A-v0?"),
        ("gymnasium:wrappers", "Unknown environment 'wrappers'. Did you mean 'Wrapper'?"),
    ],
)
def test_a_misnamed_environment_gets_a_hint(train, monkeypatch, name, hint):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/sides")
    assert hint in error_of(train, name)


def test_a_dict_argument_may_be_written_in_python_or_in_json():
    texts = "a={'on': True}", 'b={"on": true}', "c={name}"
    assert given({"env_args": texts})["env_args"] == {
        "a": {"on": True},
        "b": {"on": True},
        "c": "{name}",
    }


@pytest.mark.slow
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
