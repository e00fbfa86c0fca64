"""Runs each variant over the seeds, and keeps the results on disk as they come."""

import csv
import dataclasses
import io
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ...core.errors import InputError, RunError
from ...core.files import readable, write_whole
from ..config.options import validate
from ..config.plan import Plan
from ..diagnostics.forecast import Saturation
from ..diagnostics.machine import describe_machine
from ..display import Display, brief, share
from ..storage.folder import RunFolder, write_json
from ..supervision.signals import Signals
from . import resuming
from .estimates import estimate
from .findings import failures, too_short
from .request import Request
from .results import Comparison, Results, Row, Trial, read_results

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
    request: Request
    variants: dict[str, Plan]
    seeds: int
    measure: Callable[[Plan, RunFolder, Figures], Figures] = lambda *_: {}
    conclude: Callable[[Results], list[str]] = lambda _: []
    # Gives a verdict on labels, trials and a target. For it, a run that fails is a result too.
    judge: Callable[[list[str], list[Trial], float | None], Comparison] | None = None

    def results_in(self, out: Path) -> Results:
        """Those that the same experiment has left in this folder, or else none yet."""
        plan = next(iter(self.variants.values()))
        results = Results(
            kind=self.kind,
            env=plan.task.factory.name,
            stepped=plan.task.note,
            simulated=" or ".join(dict.fromkeys(self._simulated())) or None,
            target_return=plan.target,
            command=self.request.command,
            machine=describe_machine(),
            planned_runs=self.seeds * len(self.variants),
            variants=resuming.as_stored({n: dict(p.config) for n, p in self.variants.items()}),
        )
        if (file := out / "bench.json").exists():
            old = read_results(file)
            if old.trials or any(out.glob("runs/*/config.toml")):
                if not old.variants:
                    raise InputError(
                        f"{out} holds an earlier release's bench. Choose another --out."
                    )
                resuming.check_same(out, _identity(old), _identity(results))
                # A failure stands while its folder does, unless there was nothing but failures.
                worked = any(not trial.error for trial in old.trials)
                results.trials = [
                    trial
                    for trial in old.trials
                    if not trial.error
                    or (worked and self._folder(out, trial.label, trial.seed).is_run)
                ]
                labels = [x for x in self.variants if any(t.label == x for t in results.trials)]
                results.rows = [self._row(results, label) for label in labels]
                results.planned_runs = max(results.planned_runs, len(old.trials))
        return results

    def run(self, results: Results, out: Path, display: Display, signals: Signals) -> None:
        """Fill in `results`. If this is interrupted, they hold the runs that finished."""
        for warning in dict.fromkeys(w for p in self.variants.values() for w in p.warnings):
            display.notice(warning)
        self._save(results, out)
        labels, had = list(self.variants), {(trial.label, trial.seed) for trial in results.trials}
        if had:
            display.remark(f"Going on from the {len(had)} runs that {out} already holds.")
        began = time.monotonic()
        for repeat in range(self.seeds):
            # Each variant takes its turn to go first, so a drift in the machine favours none.
            shift = repeat % len(labels)
            for label in labels[shift:] + labels[:shift]:
                if (label, seed := self.variants[label].config.seed + repeat) in had:
                    continue
                results.trials.append(trial := self._trial(label, seed, out, signals))
                rows = {row.label: row for row in (*results.rows, self._row(results, label))}
                results.rows = [rows[name] for name in labels if name in rows]
                self._save(results, out)

                done, planned = len(results.trials), results.planned_runs
                left = (time.monotonic() - began) / (done - len(had)) * (planned - done)
                display.remark(
                    f"[{done}/{planned}] {label}, seed {seed}: {_outcome(trial)}"
                    + (" (simulated)" if self.variants[label].config.simulated() else "")
                    + (f"; about {left:.0f} s left" if done < planned else "")
                )
        if all(trial.error for trial in results.trials):
            raise RunError(f"Every run failed. The first: {results.trials[0].error}")

    def _simulated(self) -> Iterable[str]:
        return filter(None, (plan.config.simulated() for plan in self.variants.values()))

    def _save(self, results: Results, out: Path) -> None:
        if results.trials:
            if self.judge:
                labels = [row.label for row in results.rows]
                results.comparison = self.judge(labels, results.trials, results.target_return)
                results.best_run = self._best_run(results.trials, results.comparison.leader)
            found = self.conclude(results)
            if results.best_run:
                found.append(f"The leader's best run is {readable(out / results.best_run)}")
            results.findings = found[:1] + failures(results) + found[1:] + too_short(results)
        write_json(out / "bench.json", results)
        if results.trials:
            write_whole(out / "bench.csv", _csv(results))

    def _best_run(self, trials: list[Trial], label: str) -> str | None:
        scores = ((t.figures.get("final_score"), t.seed) for t in trials if t.label == label)
        best = max(((score, seed) for score, seed in scores if score is not None), default=None)
        return best and str(self._folder(Path(), label, best[1]).path)

    def _trial(self, label: str, seed: int, out: Path, signals: Signals) -> Trial:
        plan = self.variants[label]
        config = validate(dict(plan.config) | {"seed": seed})
        plan = dataclasses.replace(plan, config=config, warnings=())
        folder = self._folder(out, label, seed)
        try:
            figures = _figures(resuming.finish(plan, folder, signals))
            with resuming.scoring():
                figures |= self.measure(plan, folder, figures)
        except RunError as error:
            if not self.judge:
                raise
            return Trial(label, seed, {}, [], resuming.cause(error))
        return Trial(label, seed, figures, curve_of(folder))

    def _folder(self, out: Path, label: str, seed: int) -> RunFolder:
        names = {n: "-".join(re.findall(r"[a-z0-9_.]+", n.lower()))[:100] for n in self.variants}
        distinct = len(set(names.values())) == len(names)
        name = names[label] if distinct else f"{list(names).index(label) + 1}-{names[label]}"
        return RunFolder(out / "runs" / f"{name}-seed{seed}")

    def _row(self, results: Results, label: str) -> Row:
        trials = [trial for trial in results.trials if trial.label == label]
        figures = {}
        for name in _figure_names(trials):
            values = results.values(label, name)
            # A run in which no episode ended has no return, which is not an infinite one.
            known = [value for value in values if value is not None]
            figures[name] = estimate(values if name.endswith("_to_target") else known or values)
        solved = sum(trial.figures.get("steps_to_target") is not None for trial in trials)
        return Row(label, results.variants[label], len(trials), solved, figures)


def curve_of(folder: RunFolder) -> list[tuple[int, float, float]]:
    """A run's mean return, after its steps and its seconds."""
    rows = (row for row in folder.metrics() if row["mean_return"] is not None)
    return [(row["env_steps"], row["train_seconds"], row["mean_return"]) for row in rows]


def _identity(results: Results) -> dict[str, Any]:
    """All that must stay the same for runs to belong together."""
    about = {"kind": results.kind, "env": results.env, "target_return": results.target_return}
    configs = results.variants.items()
    options = {f"{name} of {label}": x for label, config in configs for name, x in config.items()}
    return about | {"the settings": sorted(results.variants)} | options


def _outcome(trial: Trial) -> str:
    if trial.error:
        return f"failed. {trial.error}"
    score, speed = trial.figures.get("final_score"), trial.figures["steps_per_second"] or 0
    return f"{brief(speed)} steps/s" + ("" if score is None else f", score {score:.4g}")


def _figure_names(trials: Iterable[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.figures))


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
    writer = csv.DictWriter(
        text, ["variant", "seed", *_figure_names(results.trials), *about, "error"]
    )
    writer.writeheader()
    for trial in results.trials:
        words = {"variant": trial.label, "error": trial.error or "", **about}
        # A spreadsheet would run text that starts like a formula.
        words = {name: re.sub(r"^(?=[=+\-@\t\r])", "'", value) for name, value in words.items()}
        writer.writerow({"seed": trial.seed, **trial.figures, **words})
    return text.getvalue().encode(errors="replace")
