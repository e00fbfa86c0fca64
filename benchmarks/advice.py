"""Does a run's closing advice hold? Each case is run, and then run again as it was told."""

import os
import re
import shlex
import subprocess
import sys
import tempfile

import click
from common import Figure, print_heading, print_machine, print_row
from peers import SIDES

from yimpala.trainer.storage.folder import RunFolder

WAITS = "waiting:Waiting-v0"
COMPUTES = f"{WAITS} --env-arg step=0 --env-arg work=0.001"
DELAYED = "CartPole-v1 --step-delay 0.005 --actors 1 --envs-per-actor 8 --batch-size 256"
GRADIENTS = "CartPole-v1 --hidden 256,256 --epochs 4"
# A command, what it must be told, and the flags that follow that. None: those that it is told.
CASES = [
    (f"{WAITS} --mode sync --batch-size 128", "try (--overlap[^.]*)", None),
    (f"{WAITS} --actors 1 --envs-per-actor 8 --batch-size 128", "try (--actors[^.]*)", None),
    (
        f"{WAITS} --env-arg work=0.001",
        "More copies would not help",
        "--actors 2 --envs-per-actor 48",
    ),
    (f"{COMPUTES} --actors 1", "Try more --actors", "--actors 2"),
    (COMPUTES, "More actors would not help", "--actors 4"),
    ("CartPole-v1 --no-native", "such as a compiled one", "--native"),
    (DELAYED, "Try more --actors", "--actors 2"),
    (DELAYED, "more --envs-per-actor", "--envs-per-actor 16"),
    (GRADIENTS, "a smaller --hidden", "--hidden 128,128"),
    (GRADIENTS, "fewer --epochs", "--epochs 2"),
    (f"{GRADIENTS} --learner-threads 1", "more --learner-threads", "--learner-threads 2"),
    ("Pendulum-v1 --algo sac", "a lower --replay-ratio", "--replay-ratio 0.5"),
    (
        "CartPole-v1 --batch-size 64 --unroll 8",
        "Longer trajectories",
        "--batch-size 512 --unroll 64",
    ),
    (f"{GRADIENTS} --step-delay 0.002 --mode sync", "With --mode async", "--mode async"),
]


def run(flags: str, seconds: float) -> tuple[float, str]:
    """Its steps a second, and what it said."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "yimpala", "train", *shlex.split(flags)]
        command += [f"--seconds={seconds}", f"--out={out}"]
        variables = os.environ | {"PYTHONPATH": str(SIDES)}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
        return RunFolder(out).summary().steps_per_second, done.stderr.splitlines()[-2]


@click.command(help=__doc__)
@click.option("--seconds", default=4.0, show_default=True)
def main(seconds: float) -> None:
    print_machine()
    print_heading("Run", "It was told", "Then", "Speed, times")
    for flags, expected, following in CASES:
        before, said = run(flags, seconds)
        if not (told := re.search(expected, said)):
            print_row(f"`{flags}`", f"Something else: {said}", "", "")
            continue
        after, _ = run(f"{flags} {following or told[1]}", seconds)
        print_row(f"`{flags}`", told[0], f"`{following or told[1]}`", Figure([after / before]))


if __name__ == "__main__":
    main()
