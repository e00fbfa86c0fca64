"""A search for good options. Optuna proposes each trial, and the poor ones are stopped early."""

import functools
import math
import shutil
import statistics
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.errors import DivergedError, InputError, RunError, UnavailableError
from ...core.imports import need
from ...trainer import commands
from ...trainer.planning.plan import Plan
from ...trainer.planning.resolving import read_option_file
from ...trainer.planning.unused import inapplicable_options
from ...trainer.playing.scoring import ENDLESS
from ...trainer.running.run import Callbacks
from ...trainer.storage.folder import RunFolder
from ...trainer.storage.metrics import REGULAR_VERSIONS
from ...trainer.supervision.signals import Signals
from ..running import resuming
from ..running.jobs import Job
from ..running.request import ARGUMENT_PREFIX, Request
from ..running.resuming import as_stored
from ..running.scoring import curves_of, final_figures, final_score, scored_by, scoring_errors

# A trial ignores the three before it, so that four can run at once with the same result.
AT_ONCE = 4
_RANDOM_TRIALS = 10  # the first ones, before Optuna's model proposes any
_MARKS = 0.4, 0.6, 0.8  # the shares of its budget at which a trial below the median is stopped
_UNPRUNED = 6  # the trials that must finish before any is stopped
# The curve's share of a trial's value. It tells apart those that all end at the top score.
_CURVE_SHARE = 0.2
_LEAST_UPDATES = 8  # of a trial, which limits the batch sizes that are searched
_SHARED = ("steps", "seconds", "budget", "wrappers", "preset")


class SearchTrial(msgspec.Struct, frozen=True):
    """One run of a search. One that has `failed` says nothing of its options, and is run again."""

    number: int
    state: Literal["finished", "pruned", "diverged", "impossible", "unscored", "failed"]
    places: dict[str, int]  # the index of each option's value in the search space
    options: dict[str, Any]
    marks: dict[int, float]  # the mean return at each of the `_MARKS` that it passed
    value: float | None = None  # by which trials are ranked: the final score, and some of the curve
    error: str | None = None
    final_score: float | None = None


def search_space(request: Request, base: Plan, vary: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values to try for each option: the algorithm's, less the fixed ones, plus `vary`."""
    table = tomllib.loads(resources.files(__package__).joinpath("search_spaces.toml").read_text())
    space = {name: values for name, values in table.items() if isinstance(values, list)}
    space |= table.get(base.config.algo, {})
    for switch in ("adaptive", "self_play"):
        space |= table[switch] if getattr(base.config, switch) else {}
    filed, stored_by_run = read_option_file(request.file)
    fixed = {*request.options, *(() if stored_by_run else filed), *inapplicable_options(base)}
    fixed |= {"hidden"} if base.config.init else set()
    if "batch_size" in space and (steps := base.config.steps):
        largest = steps / _LEAST_UPDATES / (1 - base.config.replay_share)
        space["batch_size"] = [n for n in space["batch_size"] if n <= largest]
    space = {name: values for name, values in space.items() if name not in fixed and values}
    for name, values in request.varied(vary).items():
        if name in _SHARED or name.startswith(ARGUMENT_PREFIX):
            raise InputError(f"{name} cannot be searched: trials must share their task and budget.")
        space[name] = [getattr(request.plan({name: value}).config, name) for value in values]
    if not space:
        raise InputError("Every option of the search is given. Leave some out, or --vary others.")
    # The rate falls over a trial, whatever budget the defaults were made for.
    if "lr_horizon" not in {*fixed, *space} and base.config.steps:
        space["lr_horizon"] = [base.config.steps]
    return space


class Search:
    """Proposes trials from the seed and the earlier trials, whatever the jobs or interruptions."""

    def __init__(self, request: Request, base: Plan, space: dict[str, list[Any]]) -> None:
        self._optuna = optuna = need("optuna", "Tuning")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._request, self._base, self._space = request, base, space
        self.scored_by = scored_by([base])
        self._ranges = {
            name: optuna.distributions.IntDistribution(0, len(values) - 1)
            for name, values in space.items()
        }
        self._study = optuna.create_study(direction="maximize")
        self._learnt: list[SearchTrial] = []

    def plan(self, places: Mapping[str, int], seed: int) -> Plan:
        """The plan for the values at these `places` of the search space."""
        changes = {name: self._space[name][place] for name, place in places.items()}
        return self._request.plan({**changes, "seed": seed})

    def awaited_trials(self, number: int) -> range:
        """The numbers of the trials that must end before this one can be proposed."""
        return range(len(self._learnt), number - AT_ONCE + 1)

    def job(
        self, number: int, trials: Mapping[int, SearchTrial], out: Path, seed: int
    ) -> Job[SearchTrial]:
        """The job of trial `number`. Ask in order. A number that is among `trials` is run again."""
        for earlier in self.awaited_trials(number):
            self._add_to_study(trials[earlier])
        places = trials[number].places if number in trials else self._propose(number, seed)
        options = {name: self._space[name][place] for name, place in places.items()}
        trial = SearchTrial(number, "pruned", places, as_stored(options), marks={})
        try:
            plan = self.plan(places, seed)
        except (InputError, RunError) as error:
            trial = _failed(trial, error)
            if not isinstance(error, RunError | UnavailableError):
                trial = replace(trial, state="impossible")
            return Job(lambda _: trial, lambda _: trial)
        folder = out / "trials" / str(number)
        run = functools.partial(
            _run_trial, trial, plan, folder, self.scored_by, self._median_marks()
        )
        return Job(run, functools.partial(_failed, trial))

    def _propose(self, number: int, seed: int) -> dict[str, int]:
        """The places in the search space that a new trial should try."""
        if number == 0:
            return self._nearest_to_defaults()
        sampler = self._optuna.samplers.TPESampler
        self._study.sampler = sampler(
            seed=seed % 2**32, n_startup_trials=_RANDOM_TRIALS - AT_ONCE + 1
        )
        proposed = self._study.ask(self._ranges)
        self._study.tell(proposed, state=self._optuna.trial.TrialState.FAIL)  # so it is ignored
        return dict(proposed.params)

    def _add_to_study(self, trial: SearchTrial) -> None:
        self._learnt.append(trial)
        # The sampler steers away from a pruned trial, and ignores a failed one.
        states = self._optuna.trial.TrialState
        known = {"finished": states.COMPLETE, "failed": states.FAIL, "unscored": states.FAIL}
        record = self._optuna.trial.create_trial(
            state=known.get(trial.state, states.PRUNED),
            params=trial.places,
            distributions=self._ranges,
            intermediate_values=trial.marks,
            value=trial.value,
        )
        self._study.add_trial(record)

    def _median_marks(self) -> dict[int, float]:
        """The median return of the finished trials at each mark, once enough have finished."""
        finished = [trial.marks for trial in self._learnt if trial.state == "finished"]
        marks = {mark for own in finished for mark in own} if len(finished) >= _UNPRUNED else ()
        return {x: statistics.median(own[x] for own in finished if x in own) for x in marks}

    def _nearest_to_defaults(self) -> dict[str, int]:
        def distance(value: Any, default: Any) -> float:
            if isinstance(value, int | float) and isinstance(default, int | float):
                return abs(value - default)
            return float(as_stored(value) != as_stored(default))

        defaults = dict(self._base.config)
        return {
            name: int(np.argmin([distance(value, defaults.get(name)) for value in values]))
            for name, values in self._space.items()
        }


def _run_trial(
    trial: SearchTrial,
    plan: Plan,
    path: Path,
    key: str,
    medians: Mapping[int, float],
    signals: Signals,
) -> SearchTrial:
    """Train and score a trial. Stop it at a mark if its best so far is below the median there."""
    config, marks, pruned = plan.config, trial.marks, False

    def prune(row: dict[str, Any]) -> bool:
        nonlocal pruned
        used = (row["env_steps"], config.steps), (row["train_seconds"], config.seconds)
        share = max(amount / limit for amount, limit in used if limit)
        mark, regular = sum(share >= mark for mark in _MARKS), row["updates"] in REGULAR_VERSIONS
        if mark and mark not in marks and share < 1 and regular and row[key] is not None:
            marks[mark] = row[key]
            pruned = pruned or max(marks.values()) < medians.get(mark, -math.inf)
        return pruned

    shutil.rmtree(path, ignore_errors=True)  # an interrupted trial starts again
    callbacks = Callbacks(None if plan.objective.by_evaluation else prune)
    try:
        commands.train(lambda: plan, path, progress=False, signals=signals, callbacks=callbacks)
        return trial if pruned else _scored(trial, plan, RunFolder(path), key)
    except (InputError, RunError) as error:
        return _failed(trial, error)


def _scored(trial: SearchTrial, plan: Plan, folder: RunFolder, key: str) -> SearchTrial:
    """A trial that has trained to its end, with its final score and its value."""
    with scoring_errors():
        figures = final_figures(final_score(plan, folder, plan.config.seed), key)
    if (score := figures["final_score"]) is None:
        cause = ENDLESS if "cut_episodes" in figures else "Its returns cannot be compared."
        return replace(trial, state="unscored", error=cause)
    points = [] if plan.objective.by_evaluation else curves_of(plan, folder, key)[0]
    curve = np.array(points or [(1, 0, score)])
    mean = np.average(curve[:, 2], weights=np.diff(curve[:, 0], prepend=0))
    value = float(score + _CURVE_SHARE * (mean - score))
    return replace(trial, state="finished", value=value, final_score=score)


def _failed(trial: SearchTrial, error: Exception) -> SearchTrial:
    diverged = isinstance(error, DivergedError)
    return replace(trial, state="diverged" if diverged else "failed", error=resuming.cause(error))
