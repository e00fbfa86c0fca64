"""Default settings against Stable-Baselines3's, on ten tasks that have no preset.

It needs the box2d and mujoco extras, and `pip install minigrid`. Finished runs are kept in the
user's cache folder, so it goes on where it stopped. As many runs as there are cores share them.
"""

import json
import pkgutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
import gymnasium
from common import Figure, kept_runs, print_heading, print_machine, print_row
from peers import SIDES, python_of, stock_score

import yimpala
from yimpala.trainer.diagnostics.machine import cores

STEPS = 100_000
GRID = {"wrappers": ["minigrid.wrappers:ImgObsWrapper"]}
# The defaults were tuned on the first five, with seeds from 100.
TASKS: dict[str, dict[str, Any]] = {
    "Taxi-v4": {},
    "FrozenLake-v1": {},
    "minigrid:MiniGrid-DoorKey-5x5-v0": GRID,
    "InvertedDoublePendulum-v5": {},
    "Reacher-v5": {},
    "Blackjack-v1": {},
    "CliffWalking-v1": {"env_args": {"max_episode_steps": 200}},
    "minigrid:MiniGrid-LavaGapS5-v0": GRID,
    "LunarLanderContinuous-v3": {},
    "Swimmer-v5": {},
}


def printed(*command: Any) -> dict[str, Any]:
    """The JSON on a command's last line."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def theirs(env: str, seed: int) -> dict[str, Any]:
    job = {"env": env, "seed": seed, "steps": STEPS} | TASKS[env]
    return printed(python_of("sb3"), SIDES / "sb3_defaults.py", json.dumps(job))


def ours(env: str, seed: int, *options: Any) -> dict[str, Any]:
    flags = [f"--wrapper={wrapper}" for wrapper in TASKS[env].get("wrappers", ())]
    flags += [f"--env-arg={k}={v}" for k, v in TASKS[env].get("env_args", {}).items()]
    with tempfile.TemporaryDirectory() as run:
        train = (sys.executable, "-m", "yimpala", "train", env)
        summary = printed(*train, *flags, *options, "--seed", seed, "--out", run, "--json")
        made = gymnasium.make(env, **TASKS[env].get("env_args", {}))
        for wrapper in TASKS[env].get("wrappers", ()):
            made = pkgutil.resolve_name(wrapper)(made)
        score = stock_score(made, yimpala.load(run).act)  # on the peer's episodes
    return {"seconds": summary["train_seconds"], "steps": summary["env_steps"], "score": score}


def verdict(score: float, rival: float, random: float) -> str:
    """Level is within 5% of the gap from a random policy to the better of the two."""
    margin = 0.05 * (max(score, rival) - random)
    return "ahead" if score > rival + margin else "level" if score >= rival - margin else "behind"


@click.command(help=__doc__)
@click.option("--seeds", default=4, show_default=True)
@click.option(
    "--timed-seeds", default=4, show_default=True, help="Of the runs that get its seconds."
)
@click.option("--time-share", default=0.33, show_default=True, help="Of its seconds, for those.")
def main(seeds: int, timed_seeds: int, time_share: float) -> None:
    folder = kept_runs() / f"defaults-{time_share}"

    def kept(side: str, env: str, seed: int) -> dict[str, Any]:
        if not (file := folder / f"{side}-{env.rpartition(':')[2]}-{seed}.json").exists():
            if side == "sb3":
                result = theirs(env, seed)
            elif side == "ppo":
                result = ours(env, seed, "--algo", "ppo", "--steps", STEPS)
            else:
                result = ours(
                    env, seed, "--seconds", time_share * kept("sb3", env, seed)["seconds"]
                )
            file.write_text(json.dumps(result))
        return json.loads(file.read_text())

    def figure(side: str, env: str, key: str = "score", note: str = "") -> Figure:
        values = [kept(side, env, seed)[key] for seed in range(counts[side])]
        return Figure(values, ".0f" if key == "seconds" else ".4g", "mean", note)

    def mean(side: str, env: str, key: str = "score") -> float:
        return statistics.fmean(figure(side, env, key).values)

    print_machine()
    folder.mkdir(parents=True, exist_ok=True)
    python_of("sb3")
    counts = {"sb3": seeds, "ppo": seeds, "plain": timed_seeds}
    for side, count in counts.items():
        runs = [(side, env, seed) for seed in range(count) for env in TASKS]
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(lambda run: kept(*run), runs))  # a failure cancels those that wait
    print_heading(
        "Task", "Random", "Stable-Baselines3", "Its seconds", "`--algo ppo`", "Seconds", "Plain"
    )
    for env in TASKS:
        rival, random = mean("sb3", env), mean("sb3", env, "random")
        ppo, plain = (
            figure(side, env, note=f", {verdict(mean(side, env), rival, random)}")
            for side in ("ppo", "plain")
        )
        cells = [env.rpartition(":")[2], figure("sb3", env, "random"), figure("sb3", env)]
        cells += [figure("sb3", env, "seconds"), ppo, figure("ppo", env, "seconds"), plain]
        print_row(*cells)


if __name__ == "__main__":
    main()
