"""Seeded runs, each with a fault of its environment and one from outside. faults.py runs them."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from common import print_row

from yimpala.trainer.storage.writer import RunWriter

TOYS = Path(__file__).parents[1] / "tests/support"
INSIDE = (
    *("none", "compiled", "subprocess", "slow close", "exit"),
    *("game", "game"),
    *("nan observation", "nan reward", "vector reward"),
    *("raise in step", "raise in reset", "raise in close"),
    *("hang in make", "hang in reset", "hang in step", "hang in close"),
)
OUTSIDE = (
    *("none", "none", "SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"),
    *("pause", "closed pipe", "kill an actor", "kill any child", "cut metrics", "exit in callback"),
)
CHANGES = ("--lr=0.0003", "--actors=3", "--mode=sync", "--mode=async", "--eval-every=100")
LIMIT_SECONDS = 90
STUDY = (
    "bench compare CartPole-v1 --vary lr=0.001,0.002 --seeds 2 --jobs 2 --baseline random --json "
    "--mode sync --actors 1 --batch-size 1024 --steps 40960 --step-delay 0.0005"
)
PROGRAM = """
import json, sys, yimpala
options = json.loads(sys.argv[1])
leave = (lambda row: row.updates > 2 and sys.exit(7)) if options.pop("leave") else None
yimpala.train(callback=leave, **options)
"""


def command(run: Path, inside: str, outside: str, rng: random.Random) -> list[str]:
    """A short run, through the command line unless it needs a callback."""
    options = {"mode": rng.choice(["async", "pipelined", "sync"]), "actors": rng.choice([1, 2])}
    options |= {"algo": rng.choice(["impala", "ppo", "reinforce", "dqn"]), "batch_size": 64}
    options |= {"seconds": rng.choice([0.001, 0.5, 1.5]), "hang_seconds": 2, "max_restarts": 1}
    options |= {"checkpoint_seconds": rng.choice([0.05, 30]), "out": str(run)}
    options |= {"eval_every": 500, "eval_episodes": 1} if rng.random() < 0.15 else {}
    overlap = rng.random() < 0.5
    options |= {"envs_per_actor": 3} if overlap else {}
    # The first copy, which only shows its spaces, is spared in most runs.
    arguments = {"fault": inside, "every": rng.choice([1, 50, 3000]), "seconds": 0.3}
    arguments |= {"log": f"{run}.log", "after": int(rng.random() < 0.8)}
    env, arguments = (
        ("CartPole-v1", {}) if inside == "compiled" else ("faulty_envs:Broken-v0", arguments)
    )
    if inside == "game":
        env, arguments = rng.choice(
            [("toy_games:Script", {}), ("toy_games:Seats", {"fails": 3000})]
        )
        options |= {"algo": rng.choice(["impala", "ppo"]), "policies": "separate"}
        overlap = False
    self_play = inside == "game" and rng.random() < 0.5
    held_out = {"seconds": 0.2} if env.startswith("faulty_envs") and rng.random() < 0.15 else {}
    options |= {"eval_episodes": 1} if held_out else {}
    if outside == "exit in callback":
        given = options | {
            "env": env,
            "env_args": arguments,
            "eval_env_args": held_out,
            "leave": True,
            "overlap": overlap or None,
            "self_play": self_play,
        }
        return [sys.executable, "-c", PROGRAM, json.dumps(given)]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += [f"--env-arg={name}={value}" for name, value in arguments.items()]
    flags += [f"--eval-env-arg={name}={value}" for name, value in held_out.items()]
    flags += ["--overlap"] if overlap else []
    flags += ["--self-play"] if self_play else []
    return [sys.executable, "-m", "yimpala", "train", env, *flags]


def actors_among(children: Iterable[psutil.Process]) -> list[psutil.Process]:
    """An actor's process leads a group; the resource tracker of `multiprocessing` does not."""
    return [child for child in children if os.getpgid(child.pid) == child.pid]


def interfere(driver: psutil.Popen, run: Path, outside: str, rng: random.Random) -> None:
    """At any moment from the first checkpoint on: mostly in training, sometimes in start-up."""
    metrics, early = run / "metrics.jsonl", rng.random() < 0.25
    deadline = time.monotonic() + LIMIT_SECONDS
    while driver.poll() is None and time.monotonic() < deadline:
        if (run / "summary.json").exists() and (early or metrics.stat().st_size):
            break
        time.sleep(0.01)
    time.sleep(rng.uniform(0, 0.4))
    if outside.startswith("SIG"):
        os.killpg(driver.pid, getattr(signal, outside))
    elif outside == "cut metrics":
        driver.kill()
    elif outside == "pause":
        driver.suspend()
        time.sleep(rng.uniform(0, 3))
        driver.resume()
    elif outside == "closed pipe":
        driver.stdout.close()
    elif outside == "kill an actor":
        for actor in actors_among(driver.children())[:1]:
            actor.kill()
    elif outside == "kill any child" and (leaders := actors_among(driver.children(recursive=True))):
        rng.choice(leaders).kill()


def marked(mark: str) -> list[psutil.Process]:
    """The living processes that descend from one run."""
    everyone = psutil.process_iter(["environ", "name"])
    return [process for process in everyone if (process.info["environ"] or {}).get("TRIAL") == mark]


def leftovers(mark: str) -> list[str]:
    """Kill and name the processes of a run that are still there after five seconds."""
    deadline = time.monotonic() + 5
    while (left := marked(mark)) and time.monotonic() < deadline:
        time.sleep(0.1)
    for process in left:
        process.kill()
    return [f"it left {process.info['name']}" for process in left]


def study(out: Path, seed: int) -> list[str]:
    """What went wrong in a comparison of two jobs that is disturbed, and then repeated."""
    rng, mark = random.Random(seed), uuid.uuid4().hex
    outside = rng.choice(("SIGINT", "SIGTERM", "SIGKILL", "pause", "kill an actor"))
    words = [sys.executable, "-m", "yimpala", *STUDY.split(), f"--out={out}"]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    driver = psutil.Popen(words, env=os.environ | {"TRIAL": mark}, start_new_session=True, **silent)
    with contextlib.suppress(ProcessLookupError, FileNotFoundError, psutil.NoSuchProcess):
        interfere(driver, out / "runs/lr-0.001-seed0", outside, rng)
    driver.wait(4 * LIMIT_SECONDS)
    wrong, again = leftovers(mark), subprocess.run(words, capture_output=True, text=True)
    trials = [] if again.returncode else json.loads(again.stdout)["trials"]
    if [one["figures"].get("env_steps") for one in trials] != [40_960] * 4:
        wrong.append(f"it did not go on: {again.stderr[-300:]!r}")
    if wrong:
        print(f"Seed {seed}, a comparison, {outside}: {'; '.join(wrong)}", flush=True)
    return wrong


def trial(run: Path, seed: int) -> list[str]:
    """What went wrong in the run of this seed."""
    rng, mark = random.Random(seed), uuid.uuid4().hex
    inside, outside, wrong = rng.choice(INSIDE), rng.choice(OUTSIDE), []
    variables = os.environ | {"PYTHONPATH": str(TOYS), "TRIAL": mark}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    words = command(run, inside, outside, rng)
    driver = psutil.Popen(words, env=variables, start_new_session=True, **pipes)
    with contextlib.suppress(ProcessLookupError, FileNotFoundError, psutil.NoSuchProcess):
        interfere(driver, run, outside, rng)
    with contextlib.suppress(psutil.TimeoutExpired):
        driver.wait(LIMIT_SECONDS)
    if (status := driver.poll()) is None:
        wrong.append("it hung")
    wrong += leftovers(mark)
    said = "" if driver.stdout.closed else driver.stdout.read()
    driver.stdout.close()
    if (run / "summary.json").exists():
        wrong += check_folder(run, outside, status, said, rng)
    elif status == 0 or (run / "config.toml").exists():
        wrong.append("it left no summary")
    if wrong:
        print(f"Seed {seed}, {inside}, {outside}: {'; '.join(wrong)}\n{said}", flush=True)
    return wrong


def contents(run: Path) -> dict[Path, bytes]:
    """Those of a run's files, without the drafts of a kill."""
    files = (path for path in run.rglob("[!.]*") if path.is_file())
    return {file: file.read_bytes() for file in files}


def disturbed_resume(run: Path, saved: int, rng: random.Random) -> list[str]:
    """After a resume that fails or is killed, the run is as it was or has advanced."""
    folder, mark = RunWriter(run), uuid.uuid4().hex
    before, options = contents(run), folder.settings()
    faults = ["none", "none", "raise in reset", "hang in step"]
    words = [sys.executable, "-m", "yimpala", "resume", run, "--trust", "--lr=0.00021"]
    words += ["--seconds=none", f"--steps={saved + 10**6}"]
    words += [f"--env-arg=fault={rng.choice(faults)}"] if "fault" in options["env_args"] else []
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    variables = os.environ | {"PYTHONPATH": str(TOYS), "TRIAL": mark}
    driver = psutil.Popen(words, env=variables, start_new_session=True, **silent)
    # Half are stopped the moment that they begin to write.
    deadline, is_prompt = time.monotonic() + rng.uniform(0, 8), rng.random() < 0.5
    changed = run.stat().st_mtime_ns
    while driver.poll() is None and time.monotonic() < deadline:
        if is_prompt and run.stat().st_mtime_ns != changed:
            time.sleep(rng.uniform(0, 0.02))
            break
        time.sleep(0.002)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(driver.pid, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
    driver.wait(LIMIT_SECONDS)
    wrong, after = leftovers(mark), contents(run)
    folder.take_waiting_config(lambda _: None)
    if folder.checkpoint().learner.env_steps > saved:
        return wrong + ["it advanced under its old options"] * (folder.settings()["lr"] != 0.00021)
    # A save that was cut off before its checkpoint may have added files and rows.
    lost = [x.name for x in before if x.name != "metrics.jsonl" and after.get(x) != before[x]]
    if lost or folder.settings() != options:
        wrong.append(f"a resume that did not train changed {lost or 'its options'}")
    return wrong


def check_folder(
    run: Path, outside: str, status: int | None, said: str, rng: random.Random
) -> list[str]:
    """The last checkpoint opens, holds all that was trained, and can be resumed."""
    folder, wrong = RunWriter(run), []
    summary, row = folder.summary(), folder.last_row()
    saved = folder.checkpoint().learner.env_steps
    if status != -signal.SIGKILL and (
        summary.status == "running" or (row and saved < row.env_steps)
    ):
        wrong.append("it lost its last checkpoint")
    if status == 0 and not saved and outside != "closed pipe" and "untrained" not in said:
        wrong.append("it ended untrained without a warning")
    if outside == "cut metrics":
        folder.metrics_file.write_bytes(
            folder.metrics_file.read_bytes().replace(b"\n", b"\r\n")[:-9]
        )
    wrong += disturbed_resume(run, saved, rng)
    if status == -signal.SIGKILL:
        saved = folder.checkpoint().learner.env_steps
        for file in run.glob("config*.toml"):
            file.write_text(file.read_text().replace("\nfault = ", '\nfault = "none" # '))
        resume = [
            sys.executable,
            "-m",
            "yimpala",
            "resume",
            run,
            f"--steps={saved + 200}",
            "--seconds=none",  # its own may be too few for an update
            "--quiet",
            "--trust",
            *rng.sample(CHANGES, rng.randrange(3)),
        ]
        done = subprocess.run(
            resume, env=os.environ | {"PYTHONPATH": str(TOYS)}, capture_output=True
        )
        updates = [row.updates for row in folder.metrics()]
        if done.returncode or updates != sorted(set(updates)) or not updates:
            wrong.append(f"it did not resume: {done.stderr[-300:]!r}")
    return wrong


def mixed(folder: Path, count: int, rng: random.Random) -> None:
    """A few at a time, since many of them only wait."""
    seeds = [rng.randrange(2**32) for _ in range(count)]
    with ThreadPoolExecutor(4) as pool:
        trials = list(pool.map(lambda n: (trial if n % 15 else study)(folder / str(n), n), seeds))
    failed = sum(map(bool, trials))
    print_row("Runs with mixed faults", count, f"{failed} went wrong")
    assert not failed
