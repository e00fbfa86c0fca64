"""Whether `bench compare` raises false alarms, and whether `tune` beats the defaults."""

import tempfile
from pathlib import Path

import click
import numpy as np
from common import print_heading, print_machine, print_row
from msgspec.structs import replace

import yimpala
from yimpala.experiments.analysis.results import read_results
from yimpala.experiments.analysis.verdict import compare
from yimpala.experiments.benches.kinds import contest
from yimpala.experiments.running.request import Request
from yimpala.trainer.display import Display
from yimpala.trainer.supervision.signals import Signals

# Tasks with no preset, and the steps of a trial.
TASKS = {"Reacher-v5": 30_000, "InvertedDoublePendulum-v5": 30_000}


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
def splits() -> None:
    """Deal 40 runs of one setting into groups 200 times, and count the real differences."""
    with tempfile.TemporaryDirectory() as folder:
        # Cut short, so that scores vary and some runs miss the target.
        request = Request("CartPole-v1", {"steps": 110_000}, None, None, "")
        experiment, out = contest(request, {"": request.plan({})}, 40), Path(folder)
        experiment.run(results := experiment.results_in(out), out, Display(False), Signals())
    rng, runs = np.random.default_rng(0), results.trials
    print_heading("Groups", "Deals in which a difference was called real")
    for labels in ("ab", "abcd"):
        alarms = 0
        for _ in range(200):
            dealt = rng.permutation(list(labels * (len(runs) // len(labels)))).tolist()
            trials = [replace(run, label=x) for run, x in zip(runs, dealt, strict=True)]
            found = compare(labels, trials, results.target_return)
            alarms += any(test.real for test in found.differences)
        print_row(len(labels), f"{alarms} of 200")


@main.command()
@click.argument("envs", nargs=-1, type=click.Choice(list(TASKS)))
def tune(envs: tuple[str, ...]) -> None:
    """40 trials on each task, and the final scores on fresh seeds. It needs two extras."""
    print_heading("Task", "Defaults", "Tuned", "Really better")
    for env in envs or TASKS:
        with tempfile.TemporaryDirectory() as folder:
            result = yimpala.tune(env, trials=40, steps=TASKS[env], out=folder)
            found = read_results(result.path / result.summary["check"] / "bench.json").comparison
        scores = (found.settings[label]["final_score"] for label in ("defaults", "tuned"))
        cells = (f"{s.iqm:.4g} ({s.low:.4g} to {s.high:.4g})" for s in scores)
        print_row(env, *cells, found.winner or "neither")


if __name__ == "__main__":
    main()
