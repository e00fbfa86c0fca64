"""Default options on environments that really wait. It needs the box2d and mujoco extras."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import gymnasium
import psutil
from common import Figure, print_heading, print_machine, print_row, summary_of
from defaults import printed, verdict
from peers import HOME, SIDES, python_of, stock_score

import yimpala
from yimpala.experiments.benches.kinds import modes as modes_bench
from yimpala.experiments.running.request import Request
from yimpala.trainer.diagnostics.machine import cores
from yimpala.trainer.display import brief

sys.path.append(str(SIDES))
os.environ["PYTHONPATH"] = str(SIDES)
ENV = "waiting:Waiting-v0"
UNEVEN = {"uneven": True, "reset": 1.0}
# Each task's steps, and the peer's algorithm beside PPO. The first four were tuned on.
FEW = {
    "CartPole-v1": (10_000, "DQN"),
    "Acrobot-v1": (20_000, "DQN"),
    "Pendulum-v1": (5_000, "SAC"),
    "Heater": (5_000, "DQN"),
    "InvertedPendulum-v5": (5_000, "SAC"),
    "Reacher-v5": (10_000, "SAC"),
    "LunarLander-v3": (20_000, "DQN"),
}
SCORES = {"Heater": -50, "Acrobot-v1": -200}


def command(run: str, arguments: dict[str, Any], *options: Any) -> list[str]:
    flags = [f"--env-arg={name}={value}" for name, value in arguments.items()]
    words = sys.executable, "-m", "yimpala", "train", ENV, *flags, *options, "--json", "--out", run
    return list(map(str, words))


def watched(arguments: dict[str, Any], seconds: float, seed: int) -> dict[str, float]:
    """A run's speed, the seconds from its launch to its first update, and a copy's memory."""
    with tempfile.TemporaryDirectory() as run:
        words, launched = command(run, arguments, "--seconds", seconds, "--seed", seed), time.time()
        driver = psutil.Popen([*words, "--quiet"], stdout=subprocess.PIPE)
        rows = Path(run, "metrics.jsonl")
        while driver.poll() is None and not (rows.exists() and rows.stat().st_size):
            time.sleep(0.05)
        started = time.time() - launched
        time.sleep(seconds / 2)
        # An environment's process has a shell as its only child, and the template as its parent.
        reapers = (p for p in driver.children(recursive=True) if p.name() == "sh")
        copies = [p.parent().memory_full_info() for p in reapers if p.parent().ppid() != driver.pid]
        summary = json.loads(driver.communicate()[0])
    return {
        "rate": summary["steps_per_second"],
        "copies": summary["actors"] * summary["envs_per_actor"],
        "start": started,
        "resident": statistics.fmean(memory.rss for memory in copies) / 1e6,
        "own": statistics.fmean(memory.pss for memory in copies) / 1e6,
    }


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
@click.option("--pairs", default=3, show_default=True)
@click.option("--seconds", default=10, show_default=True)
def speed(pairs: int, seconds: int) -> None:
    """Steps a second, beside Stable-Baselines3's PPO on a SubprocVecEnv of as many copies."""
    cases = {
        "10 ms a step": {"task": "Pendulum-v1"},
        "Uneven, episodes of 200 steps": {"task": "Pendulum-v1", **UNEVEN},
        "Uneven, episodes of any length": {"task": "CartPole-v1", **UNEVEN},
    }
    names = "Copies", "Steps/s", "Stable-Baselines3", "Lead", "First update, s"
    print_heading("Waits", *names, "MB a copy, resident", "Its share")
    for name, arguments in cases.items():
        runs, theirs = [], []
        for seed in range(pairs):
            runs.append(watched(arguments, seconds, seed))
            job = {"env": ENV, "env_args": arguments, "copies": runs[-1]["copies"]}
            job = json.dumps(job | {"seconds": seconds})
            theirs.append(printed(python_of("sb3"), SIDES / "sb3_waiting.py", job)["rate"])
        copies, rates, *rest = (
            Figure([run[key] for run in runs])
            for key in ("copies", "rate", "start", "resident", "own")
        )
        leads = Figure([run["rate"] / rate for run, rate in zip(runs, theirs, strict=True)])
        print_row(name, copies, rates, Figure(theirs), leads, *rest)


@main.command()
@click.option("--seeds", default=10, show_default=True)
def modes(seeds: int) -> None:
    """Seconds to a score, sized as by `bench modes`. Steps wait 10 ms or so, resets 0.1 s."""
    print_heading(
        "Task", "Copies", "Mode", "Steps to the score", "Seconds to it", "Share of sync's"
    )
    for task, score in SCORES.items():
        options = {"env_args": {"task": task, "uneven": True, "reset": 0.1}, "steps": 50_000}
        request = Request(ENV, options, None, None, "")
        request.paces.may_step = True
        plans = modes_bench(request).variants
        runs: dict[str, list[Any]] = {"sync": [], "async": []}
        for seed in range(seeds):
            for mode in list(runs)[:: (-1) ** seed]:
                given = dict(plans[mode].config) | {"seed": seed, "target_return": score}
                del given["episode_cap"]  # which would be warned of
                runs[mode].append(summary_of(given.pop("env"), **given))
        base = statistics.median(run["seconds_to_target"] or float("inf") for run in runs["sync"])
        for mode, found in runs.items():
            steps, seconds = (
                [run[f"{x}_to_target"] for run in found] for x in ("steps", "seconds")
            )
            share = statistics.median(x or float("inf") for x in seconds) / base
            first = (
                (f"{task}, to {score}", plans[mode].environments) if mode == "sync" else ("", "")
            )
            figures = (Figure(values, shown="interval") for values in (steps, seconds))
            print_row(*first, f"`{mode}`", *figures, f"{share:.2f}")


def peer(task: str, algo: str, seed: int) -> dict[str, Any]:
    """Its scores do not depend on the waits, so it is spared them. They are kept once made."""
    steps = FEW[task][0]
    if not (file := HOME / "few-samples" / f"{algo}-{task}-{steps}-{seed}.json").exists():
        job = {"env": ENV, "env_args": {"task": task, "step": 0}, "algo": algo, "steps": steps}
        job = json.dumps(job | {"seed": seed})
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(printed(python_of("sb3"), SIDES / "sb3_defaults.py", job)))
    return json.loads(file.read_text())


def ours(task: str, seed: int) -> tuple[str, float]:
    with tempfile.TemporaryDirectory() as run:
        summary = printed(*command(run, {"task": task}, "--steps", FEW[task][0], "--seed", seed))
        env = gymnasium.make(ENV, task=task, step=0)
        return summary["algo"], stock_score(env, yimpala.load(run).act)


@main.command()
@click.option("--seeds", default=3, show_default=True)
def samples(seeds: int) -> None:
    """Mean scores after few steps of 10 ms, against the best of the peer's defaults."""
    print_heading("Task", "Steps", "Random", "Its PPO", "Its DQN or SAC", "yimpala", "With")
    with ThreadPoolExecutor(cores()) as pool:
        runs = {task: pool.map(ours, [task] * seeds, range(seeds)) for task in FEW}
        for task, (steps, other) in FEW.items():
            theirs = [[peer(task, algo, seed) for seed in range(seeds)] for algo in ("PPO", other)]
            rivals = [Figure([run["score"] for run in found], ".4g", "mean") for found in theirs]
            (algo, *_), scores = zip(*runs[task], strict=True)
            best, random = max(statistics.fmean(r.values) for r in rivals), theirs[0][0]["random"]
            note = f", {verdict(statistics.fmean(scores), best, random)}"
            mine = Figure(scores, ".4g", "mean", note)
            print_row(task, brief(steps), f"{random:.4g}", *rivals, mine, f"`{algo}`")


if __name__ == "__main__":
    main()
