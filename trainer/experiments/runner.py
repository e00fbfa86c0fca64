"""Runs each variant over the seeds, and keeps the results on disk as they come."""

import csv
import dataclasses
import io
import re
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.files import readable, write_whole
from .. import commands
from ..config.options import validate
from ..config.plan import Plan
from ..display import Display, brief, share
from ..forecast import Saturation
from ..machine import describe_machine
from ..storage.folder import RunFolder, write_json
from ..supervision.signals import Signals
from .estimates import estimate
from .findings import too_short
from .results import Results, Row, Trial

Figures = dict[str, float | None]

_FROM_SUMMARY = (
    "steps_per_second",
    "env_steps",
    "train_seconds",
    "steps_to_target",
    "seconds_to_target",
    "mean_return",
    "cores_busy",
    "cores_taken",
)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Labelled plans, what else to measure of each finished run, and what to conclude."""

    kind: str
    variants: dict[str, Plan]
    seeds: int
    measure: Callable[[Plan, RunFolder, Figures], Figures] = lambda *_: {}
    conclude: Callable[[Results], list[str]] = lambda _: []

    def blank_results(self) -> Results:
        """Results with no run yet."""
        plan = next(iter(self.variants.values()))
        return Results(
            kind=self.kind,
            env=plan.task.factory.name,
            stepped=plan.task.note,
            simulated=plan.config.simulated(),
            target_return=plan.target,
            command=readable(shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]])),
            machine=describe_machine(),
            planned_runs=self.seeds * len(self.variants),
        )

    def run(self, results: Results, out: Path, display: Display, signals: Signals) -> None:
        """Fill in `results`. If this is interrupted, they hold the runs that finished."""
        for warning in dict.fromkeys(w for p in self.variants.values() for w in p.warnings):
            display.notice(warning)
        labels, began = list(self.variants), time.monotonic()
        for repeat in range(self.seeds):
            # Each variant takes its turn to go first, so a drift in the machine favours none.
            shift = repeat % len(labels)
            for label in labels[shift:] + labels[:shift]:
                trial = self._trial(label, repeat, out, signals)
                results.trials.append(trial)
                ran = {finished.label for finished in results.trials}
                results.rows = [self._row(results, name) for name in labels if name in ran]
                results.findings = self.conclude(results) + too_short(results)
                write_json(out / "bench.json", results)
                write_whole(out / "bench.csv", _csv(results))

                done, planned = len(results.trials), results.planned_runs
                left = (time.monotonic() - began) / done * (planned - done)
                display.remark(
                    f"[{done}/{planned}] {label}, seed {trial.seed}: "
                    f"{brief(trial.figures['steps_per_second'] or 0)} steps/s"
                    + (" (simulated)" if self.variants[label].config.simulated() else "")
                    + (f"; about {left:.0f} s left" if done < planned else "")
                )

    def _trial(self, label: str, repeat: int, out: Path, signals: Signals) -> Trial:
        plan = self.variants[label]
        seed = plan.config.seed + repeat
        config = validate(dict(plan.config) | {"seed": seed})
        plan = dataclasses.replace(plan, config=config, warnings=())
        folder = RunFolder(out / "runs" / f"{'-'.join(re.findall(r'[a-z0-9]+', label))}-seed{seed}")
        figures = _figures(commands.train(lambda: plan, folder.path, False, signals))
        rows = (row for row in folder.metrics() if row["mean_return"] is not None)
        curve = [(row["env_steps"], row["train_seconds"], row["mean_return"]) for row in rows]
        return Trial(label, seed, figures | self.measure(plan, folder, figures), curve)

    def _row(self, results: Results, label: str) -> Row:
        reached = results.values(label, "steps_to_target")
        names = results.trials[0].figures
        figures = {}
        for name in names:
            values = results.values(label, name)
            # A run in which no episode ended has no return, which is not an infinite one.
            known = [value for value in values if value is not None]
            figures[name] = estimate(values if name.endswith("_to_target") else known or values)
        solved = sum(steps is not None for steps in reached)
        return Row(label, dict(self.variants[label].config), len(reached), solved, figures)


def _figures(summary: dict[str, Any]) -> Figures:
    seconds = summary["train_seconds"] or float("inf")  # none, if no batch came in time
    figures = {name: summary[name] for name in _FROM_SUMMARY} | {
        "collected_per_second": summary["collected_steps"] / seconds,
        "staleness_mean": summary["staleness"]["mean"],
        "staleness_max": summary["staleness"]["max"],
        "dropped_share": summary["samples"]["dropped"] / (summary["samples"]["sent"] or 1),
    }
    saturation = summary["saturation"] or {}
    figures |= {f"saturation_{name}": saturation.get(name) for name in Saturation.__struct_fields__}
    for role, times in summary["time"].items():
        figures |= {f"{role}_{part}": share(times, part) for part in times}
    return figures


def _csv(results: Results) -> bytes:
    """A line per run, each with what it takes to cite it."""
    machine, text = results.machine, io.StringIO()
    about = {
        "env": results.env,
        "simulated": results.simulated or "",
        "hardware": f"{machine['cpu']}, {machine['cores']} cores",
        "versions": ", ".join(map(" ".join, machine["versions"].items())),
        "command": results.command,
    }
    # A spreadsheet would run text that starts like a formula.
    about = {name: re.sub(r"^(?=[=+\-@\t\r])", "'", value) for name, value in about.items()}
    writer = csv.DictWriter(text, ["variant", "seed", *results.trials[0].figures, *about])
    writer.writeheader()
    for trial in results.trials:
        writer.writerow({"variant": trial.label, "seed": trial.seed, **trial.figures, **about})
    return text.getvalue().encode()
