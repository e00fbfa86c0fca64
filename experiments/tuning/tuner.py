"""Tuning: a search, its best trials again on other seeds, and the winner against the defaults."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ...actors.envs.pace import Pace
from ...core.errors import RunError
from ...core.files import load_json_record, readable, write_whole
from ...trainer.diagnostics.machine import describe_machine
from ...trainer.display import Display
from ...trainer.options.checking import validate
from ...trainer.options.files import to_toml
from ...trainer.options.texts import arguments_text
from ...trainer.planning.plan import Plan
from ...trainer.storage.folder import RunFolder, write_json
from ...trainer.supervision.compiling import announcing
from ...trainer.supervision.signals import Signals
from ..analysis.results import Comparison
from ..benches.kinds import contest
from ..migrations import TUNING_FORMAT
from ..running import resuming
from ..running.jobs import Job, count_jobs, run_jobs
from ..running.request import Request
from ..running.resuming import as_stored
from .search import AT_ONCE, Search, SearchTrial, search_space

MAX_TRIALS = 2000
# The best of many single runs is partly the luckiest, so a few of them meet again.
_FINALISTS, _FINAL_SEEDS = 4, 3
_GIVE_UP_AFTER = 5  # trials that fail in a row
# More than a search has runs, so that searches with other seeds share none.
_SEEDS_APART = 10_000


class Tuning(msgspec.Struct, kw_only=True):
    """The record of a search, whole or as far as it got, which `tune.json` stores."""

    format: int = TUNING_FORMAT.version
    env: str
    command: str
    config: dict[str, Any]  # the options that trials start from
    space: dict[str, list[Any]]
    first_seed: int  # the seed of trial 0, from which all its runs count up
    task: dict[str, str] = {}  # hashes of the task's code; empty if not recorded
    paces: dict[str, Pace | None] = {}  # the measurements that size its runs
    scores_repeat: bool = True  # False: a release that played other episodes has scored some runs
    cpu: str | None = None
    trials: list[SearchTrial] = []
    winner: int | None = None  # a trial's number
    options: dict[str, Any] = {}  # those that best.toml changes
    check: str | None = None  # the folder of the bench on fresh seeds
    verdict: str | None = None


def read_tuning(path: Path) -> Tuning:
    """Read a `tune.json` of any release."""
    return load_json_record(path, Tuning, TUNING_FORMAT)


@dataclasses.dataclass
class Tuner:
    """Runs the stages of a search. Each stores its results, so it can go on where it stopped."""

    request: Request
    vary: Mapping[str, Any]
    display: Display
    signals: Signals

    def __post_init__(self) -> None:
        with announcing(self.display.remark, self.signals):
            self._base = base = self.request.plan({})
            space = search_space(self.request, base, self.vary)
        self._search = Search(self.request, base, space)
        self._jobs = count_jobs([base], self.request.jobs, self.request.compares_time(space))
        self.tuning = Tuning(
            env=base.task.factory.name,
            command=self.request.command,
            config=as_stored(dict(base.config)),
            space=as_stored(space),
            first_seed=base.config.seed * _SEEDS_APART % 2**62,
            task=resuming.identity_of(base),
            paces=self.request.paces.known,
            cpu=describe_machine()["cpu"],
        )

    def run(self, out: Path, trials: int, seeds: int) -> None:
        """Search until there are `trials` in all, check the winner, and write `best.toml`."""
        tuning, file = self.tuning, out / "tune.json"
        old = read_tuning(file) if file.exists() else tuning
        if not all(trial.error for trial in old.trials):
            self._check_same(out, old)
            for name in ("first_seed", "trials", "winner", "options", "check", "verdict"):
                setattr(tuning, name, getattr(old, name))
            tuning.scores_repeat = old.scores_repeat
            self.display.remark(f"Going on from the {len(old.trials)} trials that {out} holds.")
        for warning in self._base.warnings:
            self.display.notice(warning)
        write_json(file, tuning)
        self._run_trials(out, trials)

        winner, seed = self._winner(out), self._base.config.seed
        fresh_seed = tuning.first_seed + MAX_TRIALS + _FINAL_SEEDS
        rivals = {
            "tuned": self._search.plan(winner.places, fresh_seed),
            "defaults": self.request.plan({"seed": fresh_seed}),
        }
        self.display.remark(f"Checking trial {winner.number} against the defaults on fresh seeds.")
        check = f"check-{winner.number}"
        found = self._compare(out / check, rivals, seeds)
        defaults_won = found.winner == "defaults"
        tuning.winner, tuning.options = winner.number, {} if defaults_won else winner.options
        tuning.check, tuning.verdict = check, found.verdict
        best = self._base if defaults_won else self._search.plan(winner.places, seed)
        config = validate(dict(best.config) | {"target_return": self.request.given_target})
        write_whole(out / "best.toml", to_toml(config, first=tuning.options))
        write_json(file, tuning)

    def _check_same(self, out: Path, old: Tuning) -> None:
        new = self.tuning
        resuming.check_same(out, _options(old), _options(new))
        resuming.check_same_task(out, old.task, self._base, new.task)
        scored = next((trial for trial in old.trials if trial.final_score is not None), None)
        if scored and scored.final_score is not None and old.scores_repeat and old.cpu == new.cpu:
            folder = RunFolder(out / "trials" / str(scored.number))
            plan, key = self._search.plan(scored.places, 0), self._search.scored_by
            resuming.check_same_score(out, plan, folder, key, scored.final_score)

    def _run_trials(self, out: Path, count: int) -> None:
        """Run the trials up to `count` that have not run or have failed, and store each result."""
        trials = {trial.number: trial for trial in self.tuning.trials}
        count = max(count, max(trials, default=-1) + 1)
        retried = {number for number, trial in trials.items() if trial.state == "failed"}
        left, failed_in_a_row = {n for n in range(count) if n not in trials} | retried, 0

        def jobs() -> Iterator[Job[SearchTrial] | None]:
            for number in sorted(left):
                while left.intersection(self._search.awaited_trials(number)):
                    yield None
                hopeless = len(trials) >= _GIVE_UP_AFTER and all(t.error for t in trials.values())
                if (hopeless or failed_in_a_row >= _GIVE_UP_AFTER) and number not in retried:
                    return
                with announcing(self.display.remark, self.signals):
                    job = self._search.job(number, trials, out, self.tuning.first_seed + number)
                yield job

        at_once = min(self._jobs, AT_ONCE, len(left) or 1)
        with contextlib.closing(run_jobs(jobs(), at_once, self.signals)) as results:
            for trial in results:
                trials[trial.number] = trial
                left.remove(trial.number)
                self.tuning.trials = [trials[number] for number in sorted(trials)]
                write_json(out / "tune.json", self.tuning)
                score = trial.final_score
                outcome = trial.state if score is None else f"score {score:.4g}"
                self.display.remark(
                    f"[{count - len(left)}/{count}] Trial {trial.number}: {outcome}, with "
                    f"{arguments_text(trial.options)}. {trial.error or ''}".strip()
                )
                failed_in_a_row = failed_in_a_row + 1 if trial.state == "failed" else 0
        self._check_enough_is_left(out, count)

    def _check_enough_is_left(self, out: Path, count: int) -> None:
        trials = self.tuning.trials
        has_score = any(trial.value is not None for trial in trials)
        if not (failed := [trial for trial in trials if trial.state == "failed"]):
            if not has_score:
                raise RunError(f"No trial has a score. The first: {trials[0].error}")
            return
        words = f"{len(failed)} of {len(trials)} trials failed"
        remedy = (
            f"Repeat the command with --out {readable(out)} to try them again. "
            f"The first failure: {failed[0].error}"
        )
        if len(trials) < count or 2 * len(failed) >= count or not has_score:
            raise RunError(f"{words}, which leaves too little to judge. {remedy}")
        self.display.notice(f"Warning: {words}, and are left out. {remedy}")

    def _winner(self, out: Path) -> SearchTrial:
        """The best trial. If there are several finalists, they run again on other seeds."""
        finished = (trial for trial in self.tuning.trials if trial.value is not None)
        best: dict[str, SearchTrial] = {}
        for trial in sorted(finished, key=lambda trial: -(trial.value or 0)):
            best.setdefault(arguments_text(trial.places), trial)
        # A short search has few candidates, and should not spend most of its time on them.
        count = min(_FINALISTS, len(self.tuning.trials) // 8 + 1)
        finalists = {f"trial {trial.number}": trial for trial in list(best.values())[:count]}
        if len(finalists) == 1:
            return next(iter(finalists.values()))
        self.display.remark(f"Running the {len(finalists)} best trials again on other seeds.")
        seed = self.tuning.first_seed + MAX_TRIALS
        plans = {name: self._search.plan(trial.places, seed) for name, trial in finalists.items()}
        folder = out / "-".join(["finalists", *(str(t.number) for t in finalists.values())])
        return finalists[self._compare(folder, plans, _FINAL_SEEDS).leader]

    def _compare(self, out: Path, plans: dict[str, Plan], seeds: int) -> Comparison:
        """Run the plans as a `bench compare` in the folder `out`, and return its verdict."""
        quiet = {label: dataclasses.replace(plan, warnings=()) for label, plan in plans.items()}
        experiment = contest(self.request, quiet, seeds, self.tuning.space)
        with resuming.claimed(out, "", "bench", self.request.trust):
            results = experiment.results_in(out)
            experiment.run(results, out, self.display, self.signals)
        assert results.comparison
        return results.comparison


def _options(tuning: Tuning) -> dict[str, Any]:
    return tuning.config | {"env": tuning.env, "the search space": tuning.space}
