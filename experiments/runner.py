"""Runs each variant over the seeds, and keeps the results on disk as they come."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..core.errors import DivergedError, RunError
from ..core.files import readable
from ..trainer.diagnostics.forecast import Saturation
from ..trainer.diagnostics.machine import describe_machine
from ..trainer.display import Display, brief, share
from ..trainer.options.checking import validate
from ..trainer.planning.plan import Plan
from ..trainer.playing.scores import ENDLESS, Rewards, comparable_return
from ..trainer.progress.records import Summary
from ..trainer.progress.returns import Target
from ..trainer.storage.folder import RunFolder
from ..trainer.supervision.signals import Signals
from . import bench_folder, resuming
from .bench_folder import figure_names, run_folder
from .estimates import estimate
from .findings import failures, too_short
from .request import Request
from .results import INFO, Comparison, Results, Row, Trial
from .verdict import seeds_needed

Figures = dict[str, float | None]

_FROM_SUMMARY = (
    "steps_per_second",
    "env_steps",
    "train_seconds",
    "steps_to_target",
    "seconds_to_target",
    "mean_return",
    "cores",
    "cores_busy",
    "cores_taken",
)


def scored_by(plans: Iterable[Plan]) -> str:
    """The key of the return by which runs of these plans can be compared."""
    return comparable_return([Rewards(p.task.fingerprint, p.task.reward_wrappers) for p in plans])


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Labelled plans, what else to measure of each finished run, and what to conclude."""

    kind: str
    request: Request
    variants: dict[str, Plan]
    seeds: int
    conclude: Callable[[Results], list[str]]
    scored: bool = False  # each run's last policy is played, for its final score
    measure: Callable[[Plan, RunFolder, Figures], Figures] = lambda *_: {}
    # Gives a verdict on labels, trials and a target. With it, the bench goes on past a failed run.
    judge: Callable[[list[str], list[Trial], float | None], Comparison] | None = None

    def results_in(self, out: Path) -> Results:
        """Those that the same experiment has left in this folder, or else none yet."""
        plans, key = self.variants, scored_by(self.variants.values())
        first = next(iter(plans.values()))
        targets = {plan.target and plan.target.value for plan in plans.values()}
        of_task = any(plan.target and plan.target.of_task for plan in plans.values())
        results = Results(
            kind=self.kind,
            env=first.task.factory.name,
            stepped=first.stepped,
            paces=self.request.paces,
            simulated=" or ".join(dict.fromkeys(self._simulated())) or None,
            target_return=targets.pop() if len(targets) == 1 else None,
            command=self.request.command,
            machine=describe_machine(),
            planned_runs=self.seeds * len(plans),
            variants=resuming.as_stored({x: dict(plan.config) for x, plan in plans.items()}),
            tasks={label: resuming.identity_of(plan) for label, plan in plans.items()},
            folders=bench_folder.folder_names(plans),
            scored_by=key,
            target_of="task_return" if of_task else key,
        )
        if old := bench_folder.take_over(out, results, plans):
            if old.machine["cpu"] == results.machine["cpu"]:  # another rounds differently
                self._check_a_score(results, out)
            results.rows = self._rows(results)
            results.planned_runs = len(
                {*self._runs(), *((t.label, t.seed) for t in results.trials)}
            )
        return results

    def run(self, results: Results, out: Path, display: Display, signals: Signals) -> None:
        """Fill in `results`. If this is interrupted, they hold the runs that finished."""
        for warning in dict.fromkeys(w for p in self.variants.values() for w in p.warnings):
            display.notice(warning)
        self._save(results, out)
        had = {(trial.label, trial.seed) for trial in results.trials}
        if had:
            display.remark(f"Going on from the {len(had)} runs that {out} already holds.")
        began = time.monotonic()
        for label, seed in self._runs():
            if (label, seed) in had:
                continue
            results.trials.append(trial := self._trial(label, seed, results, out, signals))
            results.rows = self._rows(results, changed=label)
            self._save(results, out)

            done, planned = len(results.trials), results.planned_runs
            left = (time.monotonic() - began) / (done - len(had)) * (planned - done)
            display.remark(
                f"[{done}/{planned}] {label}, seed {seed}: {_outcome(trial)}"
                + (" (simulated)" if self.variants[label].config.simulated() else "")
                + (f"; about {left:.0f} s left" if done < planned else "")
            )
        self._check_enough_is_left(results, out)

    def _runs(self) -> list[tuple[str, int]]:
        """Each variant takes its turn to go first, so a drift in the machine favours none."""
        labels, runs = list(self.variants), []
        for repeat in range(self.seeds):
            shift = repeat % len(labels)
            turn = labels[shift:] + labels[:shift]
            runs += [(label, self.variants[label].config.seed + repeat) for label in turn]
        return runs

    def _check_a_score(self, results: Results, out: Path) -> None:
        for trial in results.trials:
            if (stored := trial.figures.get("final_score")) is not None:
                folder = run_folder(out, results, trial.label, trial.seed)
                config, key = self.variants[trial.label].config, results.scored_by
                resuming.check_same_score(out, self.request, config, folder, key, stored)
                return

    def _check_enough_is_left(self, results: Results, out: Path) -> None:
        least = min(self.seeds, max(seeds_needed(len(self.variants)), math.ceil(self.seeds / 2)))
        for label in self.variants:
            trials = [trial for trial in results.trials if trial.label == label]
            lost = [trial for trial in trials if not trial.counts]
            if lost and len(trials) - len(lost) < least:
                raise RunError(
                    f"{len(lost)} of the {len(trials)} runs of {label} failed, which leaves too "
                    f"little to judge. Repeat the command with --out {readable(out)} to try them "
                    f"again. The first failure: {lost[0].error}"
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
                results.best_run = _best_run(results, results.comparison.leader)
            found = self.conclude(results)
            if any(trial.figures.get("cut_episodes") for trial in results.trials):
                found.append(ENDLESS)
            if results.best_run:
                found.append(f"The leader's best run is {readable(out / results.best_run)}")
            results.findings = found[:1] + failures(results) + found[1:] + too_short(results)
        bench_folder.save(out, results)

    def _trial(self, label: str, seed: int, results: Results, out: Path, signals: Signals) -> Trial:
        plan, key = self.variants[label], results.scored_by
        target = plan.target
        if target and key == "task_return" and plan.task.has_wrappers and not target.of_task:
            target = Target(target.value, of_task=True, of_wrapped=False)
        config = validate(dict(plan.config) | {"seed": seed})
        plan = dataclasses.replace(plan, config=config, warnings=(), measured_target=target)
        folder = run_folder(out, results, label, seed)
        try:
            figures = _figures(resuming.finish(plan, folder, signals))
            with resuming.scoring():
                if self.scored:
                    figures |= final_figures(self.request.score(config, folder, seed), key)
                figures |= self.measure(plan, folder, figures)
        except RunError as error:
            if not self.judge:
                raise
            diverged = isinstance(error, DivergedError)
            return Trial(label, seed, {}, [], resuming.cause(error), diverged)
        return Trial(label, seed, figures, curve_of(folder, key))

    def _rows(self, results: Results, changed: str | None = None) -> list[Row]:
        kept = {row.label: row for row in results.rows if row.label != changed}
        begun = {trial.label for trial in results.trials}
        return [kept.get(x) or _row(results, x) for x in self.variants if x in begun]


def final_figures(score: dict[str, Any], key: str) -> Figures:
    """What an experiment keeps of a score. One with a cut episode is unknown."""
    if score["cut_episodes"]:
        return {"final_score": None, "cut_episodes": score["cut_episodes"]}
    return {"final_score": score[key], **{INFO + name: x for name, x in score["info"].items()}}


def curve_of(folder: RunFolder, key: str) -> list[tuple[int, float, float]]:
    """One of a run's returns, after its steps and its seconds."""
    rows = folder.scored_metrics()
    points = ((row.env_steps, row.train_seconds, getattr(row, key)) for row in rows)
    return [point for point in points if point[2] is not None]


def _best_run(results: Results, label: str) -> str | None:
    scores = ((t.figures.get("final_score"), t.seed) for t in results.trials if t.label == label)
    best = max(((score, seed) for score, seed in scores if score is not None), default=None)
    return best and str(run_folder(Path(), results, label, best[1]).path)


def _row(results: Results, label: str) -> Row:
    trials = [trial for trial in results.trials if trial.label == label]
    figures = {}
    for name in figure_names(trials):
        values = results.values(label, name)
        # A run in which no episode ended has no return, which is not an infinite one.
        known = [value for value in values if value is not None]
        figures[name] = estimate(values if name.endswith("_to_target") else known or values)
    solved = sum(trial.figures.get("steps_to_target") is not None for trial in trials)
    return Row(label, results.variants[label], len(trials), solved, figures)


def _outcome(trial: Trial) -> str:
    if trial.error:
        return f"failed. {trial.error}"
    score, speed = trial.figures.get("final_score"), trial.figures["steps_per_second"] or 0
    if trial.figures.get("cut_episodes"):
        return f"{brief(speed)} steps/s, no score, since an episode was cut"
    return f"{brief(speed)} steps/s" + ("" if score is None else f", score {score:.4g}")


def _figures(summary: Summary) -> Figures:
    seconds = summary.train_seconds or float("inf")  # none, if no batch came in time
    figures = {name: getattr(summary, name) for name in _FROM_SUMMARY} | {
        "collected_per_second": summary.collected_steps / seconds,
        "staleness_mean": summary.staleness.mean,
        "staleness_max": summary.staleness.max,
        "dropped_share": summary.samples.dropped / (summary.samples.sent or 1),
    }
    for name in Saturation.__struct_fields__:
        figures[f"saturation_{name}"] = getattr(summary.saturation, name, None)
    for role, times in summary.time.items():
        figures |= {f"{role}_{part}": share(times, part) for part in times}
    return figures
