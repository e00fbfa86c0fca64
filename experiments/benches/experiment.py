"""Runs each setting of a bench over its seeds, and stores the results as they come."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from pathlib import Path

from ...core.errors import DivergedError, RunError
from ...core.files import readable
from ...policy.rules import AnyPolicy
from ...trainer.diagnostics.machine import describe_machine
from ...trainer.display import Display, brief
from ...trainer.options.checking import validate
from ...trainer.planning.plan import Plan
from ...trainer.playing.scoring import ENDLESS
from ...trainer.progress.returns import Target
from ...trainer.storage.folder import RunFolder
from ...trainer.supervision.signals import Signals
from ..analysis.estimates import estimate
from ..analysis.findings import failures, untimed_settings
from ..analysis.results import Baseline, Comparison, Figures, Results, Row, Trial
from ..analysis.verdict import against_baseline, seeds_needed
from ..running import resuming, scoring
from ..running.jobs import Job, run_jobs
from ..running.request import Request
from . import bench_folder
from .bench_folder import figure_names, run_folder


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A bench that is ready to run: a plan for each setting, and how to judge the runs."""

    kind: str
    request: Request
    variants: dict[str, Plan]
    seeds: int
    conclude: Callable[[Results], list[str]]  # gives the findings
    is_scored: bool = False  # each run's last policy is played, for its final score
    measure: Callable[[Plan, RunFolder, Figures], Figures] = lambda *_: {}  # any further figures
    # Gives a verdict on labels, trials and a target. With it, the bench goes on past a failed run.
    judge: Callable[[list[str], list[Trial], float | None], Comparison] | None = None
    jobs: int = 1
    baseline: tuple[AnyPolicy, Baseline] | None = None  # the player, and its record

    def results_in(self, out: Path) -> Results:
        """New results for the folder `out`, with any runs that the same bench has left there."""
        plans, key = self.variants, scoring.scored_by(self.variants.values())
        first = next(iter(plans.values()))
        targets = {plan.target and plan.target.value for plan in plans.values()}
        of_task = any(plan.target and plan.target.of_task for plan in plans.values())
        simulated = dict.fromkeys(plan.config.simulated() for plan in plans.values())
        results = Results(
            kind=self.kind,
            env=first.task.factory.name,
            stepped=first.stepped,
            paces=self.request.paces.known,
            simulated=" or ".join(filter(None, simulated)) or None,
            target_return=targets.pop() if len(targets) == 1 else None,
            command=self.request.command,
            machine=describe_machine(),
            planned_runs=self.seeds * len(plans),
            variants=resuming.as_stored({x: dict(plan.config) for x, plan in plans.items()}),
            tasks={label: resuming.identity_of(plan) for label, plan in plans.items()},
            folders=bench_folder.folder_names(plans),
            scored_by=key,
            target_of="task_return" if of_task else key,
            baseline=self.baseline and self.baseline[1],
        )
        if old := bench_folder.adopt_stored_runs(out, results, plans):
            is_same_cpu = old.machine["cpu"] == results.machine["cpu"]  # another rounds differently
            results.scores_repeat = old.scores_repeat and is_same_cpu
            if results.scores_repeat:
                self._check_first_score(results, out)
            if results.baseline and results.baseline.code != (old.baseline and old.baseline.code):
                bench_folder.forget_scores(out, results)
            results.rows = self._rows(results)
            stored_runs = {(trial.label, trial.seed) for trial in results.trials}
            results.planned_runs = len(stored_runs.union(self._runs()))
        return results

    def run(self, results: Results, out: Path, display: Display, signals: Signals) -> None:
        """Train the runs that `results` lacks, and add each one to it as it finishes."""
        for warning in dict.fromkeys(w for p in self.variants.values() for w in p.warnings):
            display.notice(warning)
        self._conclude_and_save(results, out)
        stored_runs = {(trial.label, trial.seed) for trial in results.trials}
        if stored_runs:
            display.remark(f"Going on from the {len(stored_runs)} runs that {out} already holds.")
        order = {run: position for position, run in enumerate(self._runs())}
        jobs = [self._job(*run, results, out) for run in order if run not in stored_runs]
        if (count := min(self.jobs, len(jobs)) or 1) > 1:
            display.remark(f"Running {count} at a time.")
        began = time.monotonic()
        with contextlib.closing(run_jobs(jobs, count, signals)) as trials:
            for trial in trials:
                label, seed = trial.label, trial.seed
                results.trials.append(trial)
                results.trials.sort(key=lambda t: order.get((t.label, t.seed), len(order)))
                results.rows = self._rows(results, changed=label)
                self._conclude_and_save(results, out)

                done, planned = len(results.trials), results.planned_runs
                left = (time.monotonic() - began) / (done - len(stored_runs)) * (planned - done)
                display.remark(
                    f"[{done}/{planned}] {label}, seed {seed}: {_outcome_text(trial)}"
                    + (" (simulated)" if self.variants[label].config.simulated() else "")
                    + (f"; about {left:.0f} s left" if done < planned else "")
                )
        self._check_enough_is_left(results, out)

    def _runs(self) -> list[tuple[str, int]]:
        """Each run's label and seed. Settings take turns to go first, so drift favours none."""
        labels, runs = list(self.variants), []
        for repeat in range(self.seeds):
            shift = repeat % len(labels)
            turn = labels[shift:] + labels[:shift]
            runs += [(label, self.variants[label].config.seed + repeat) for label in turn]
        return runs

    def _check_first_score(self, results: Results, out: Path) -> None:
        """Refuse to go on if the first stored run no longer gets its score."""
        for trial in results.trials:
            if (stored := trial.figures.get("final_score")) is not None:
                folder = run_folder(out, results, trial.label, trial.seed)
                plan, key = self.variants[trial.label], results.scored_by
                resuming.check_same_score(out, plan, folder, key, stored)
                return

    def _check_enough_is_left(self, results: Results, out: Path) -> None:
        """Raise a RunError if so many runs have failed that the settings cannot be judged."""
        least = min(self.seeds, max(seeds_needed(len(self.variants)), math.ceil(self.seeds / 2)))
        for label in self.variants:
            trials = results.trials_of(label)
            lost = [trial for trial in trials if not trial.is_evidence]
            if lost and len(trials) - len(lost) < least:
                raise RunError(
                    f"{len(lost)} of the {len(trials)} runs of {label} failed, which leaves too "
                    f"little to judge. Repeat the command with --out {readable(out)} to try them "
                    f"again. The first failure: {lost[0].error}"
                )
        if all(trial.error for trial in results.trials):
            raise RunError(f"Every run failed. The first: {results.trials[0].error}")

    def _conclude_and_save(self, results: Results, out: Path) -> None:
        if results.trials:
            if self.judge:
                labels = [row.label for row in results.rows]
                results.comparison = self.judge(labels, results.trials, results.target_return)
                results.best_run = _best_run(results, results.comparison.leader)
            if results.baseline:
                results.baseline = against_baseline(results.baseline, results)
            found = self.conclude(results)
            if any(trial.figures.get("cut_episodes") for trial in results.trials):
                found.append(ENDLESS)
            results.findings = found[:1] + failures(results) + found[1:] + untimed_settings(results)
        bench_folder.save(out, results)

    def _job(self, label: str, seed: int, results: Results, out: Path) -> Job[Trial]:
        """The job of one run, whose target is held against the return that is compared."""
        plan, key = self.variants[label], results.scored_by
        target = plan.target
        if target and key == "task_return" and plan.task.has_wrappers and not target.of_task:
            target = Target(target.value, of_task=True, of_wrapped=False)
        config = validate(dict(plan.config) | {"seed": seed})
        plan = dataclasses.replace(plan, config=config, warnings=(), measured_target=target)
        path = run_folder(out, results, label, seed).path
        # The job may go to another process, which has no use for the other plans.
        alone = dataclasses.replace(self, variants={label: plan})
        run = functools.partial(alone._trial, label, plan, path, key)
        return Job(run, if_lost=functools.partial(_failed_trial, label, seed))

    def _trial(self, label: str, plan: Plan, path: Path, key: str, signals: Signals) -> Trial:
        """Train one run, or what is left of it, and measure it by the return `key`."""
        folder, seed = RunFolder(path), plan.config.seed
        try:
            figures = scoring.training_figures(resuming.finish(plan, folder, signals))
            with scoring.scoring_errors():
                if self.is_scored:
                    baseline = self.baseline[0] if self.baseline else None
                    score = scoring.final_score(plan, folder, seed, baseline)
                    figures |= scoring.final_figures(score, key)
                figures |= self.measure(plan, folder, figures)
        except RunError as error:
            if not self.judge:
                raise
            return _failed_trial(label, seed, error)
        curve, evaluations = scoring.curves_of(plan, folder, key)
        return Trial(label, seed, figures, curve, evaluations=evaluations)

    def _rows(self, results: Results, changed: str | None = None) -> list[Row]:
        """The row of each setting that has runs. Only `changed` and new ones are computed."""
        kept = {row.label: row for row in results.rows if row.label != changed}
        return [kept.get(x) or _row(results, x) for x in self.variants if results.trials_of(x)]


def _failed_trial(label: str, seed: int, error: RunError) -> Trial:
    diverged = isinstance(error, DivergedError)
    return Trial(label, seed, {}, [], error=resuming.cause(error), diverged=diverged)


def _best_run(results: Results, label: str) -> str | None:
    """The relative path of a setting's run with the highest final score."""
    scores = ((t.figures.get("final_score"), t.seed) for t in results.trials_of(label))
    best = max(((score, seed) for score, seed in scores if score is not None), default=None)
    return best and str(run_folder(Path(), results, label, best[1]).path)


def _row(results: Results, label: str) -> Row:
    trials = results.trials_of(label)
    figures = {}
    for name in figure_names(trials):
        values = results.values(label, name)
        # A run in which no episode ended has no return, which is not an infinite one.
        known = [value for value in values if value is not None]
        figures[name] = estimate(values if name.endswith("_to_target") else known or values)
    solved = sum(trial.figures.get("steps_to_target") is not None for trial in trials)
    return Row(label, results.variants[label], len(trials), solved, figures)


def _outcome_text(trial: Trial) -> str:
    if trial.error:
        return f"failed. {trial.error}"
    score, rate = trial.figures.get("final_score"), trial.figures["steps_per_second"]
    speed = f"{brief(rate)} steps/s" if rate else "no update"
    if trial.figures.get("cut_episodes"):
        return f"{speed}, no score, since an episode was cut"
    return speed + ("" if score is None else f", score {score:.4g}")
