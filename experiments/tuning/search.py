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
from ...trainer.planning.resolving import filed_options
from ...trainer.planning.unused import unheeded
from ...trainer.playing.scoring import ENDLESS
from ...trainer.running.run import Callbacks
from ...trainer.storage.folder import RunFolder
from ...trainer.storage.metrics import REGULAR_VERSIONS
from ...trainer.supervision.signals import Signals
from ..running import resuming
from ..running.jobs import Job
from ..running.request import ARGUMENT, Request
from ..running.resuming import as_stored
from ..running.scoring import curves_of, final_figures, final_score, scored_by, scoring

# A trial learns only from those that are so many before it, so that up to so many can run at once.
AT_ONCE = 4
_RANDOM = 10  # the first trials
# The shares of its budget at which a trial below the median is stopped, once enough have ended.
_MARKS, _UNPRUNED = (0.4, 0.6, 0.8), 6
# The curve's share of a trial's value. It tells apart those that all end at the top score.
_CURVE_SHARE = 0.2
_LEAST_UPDATES = 8
_SHARED = ("steps", "seconds", "budget", "wrappers", "preset")


class SearchTrial(msgspec.Struct, frozen=True):
    """One run of a search. Only one that `failed` says nothing of its options, and is run again."""

    number: int
    state: Literal["finished", "pruned", "diverged", "impossible", "unscored", "failed"]
    places: dict[str, int]  # of its options in the search space
    options: dict[str, Any]
    marks: dict[int, float]  # the mean return at each that it passed
    value: float | None = None  # by which trials are ranked: the final score, and some of the curve
    error: str | None = None
    final_score: float | None = None


def search_space(request: Request, base: Plan, vary: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The algorithm's, less what the user has fixed, and with what the user varies."""
    table = tomllib.loads(resources.files(__package__).joinpath("search_spaces.toml").read_text())
    space = {name: values for name, values in table.items() if isinstance(values, list)}
    space |= table.get(base.config.algo, {})
    space |= table["self_play"] if base.config.self_play else {}
    filed, stored_by_run = filed_options(request.file)
    fixed = {*request.options, *(() if stored_by_run else filed), *unheeded(base)}
    fixed |= {"hidden"} if base.config.init else set()
    if "batch_size" in space and (steps := base.config.steps):
        space["batch_size"] = [n for n in space["batch_size"] if n * _LEAST_UPDATES <= steps]
    space = {name: values for name, values in space.items() if name not in fixed and values}
    for name, values in request.varied(vary).items():
        if name in _SHARED or name.startswith(ARGUMENT):
            raise InputError(f"{name} cannot be searched: trials must share their task and budget.")
        space[name] = [getattr(request.plan({name: value}).config, name) for value in values]
    if not space:
        raise InputError("Every option of the search is given. Leave some out, or --vary others.")
    # The rate falls over a trial, whatever budget the defaults were made for.
    if "lr_horizon" not in {*fixed, *space} and base.config.steps:
        space["lr_horizon"] = [base.config.steps]
    return space


class Search:
    """Its trials depend on the seed and on those before, and not on jobs or interruptions."""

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
        self._known: list[SearchTrial] = []

    def plan(self, places: Mapping[str, int], seed: int) -> Plan:
        """The plan of a point of the space."""
        changes = {name: self._space[name][place] for name, place in places.items()}
        return self._request.plan({**self._base.fit.changed, **changes, "seed": seed})

    def learns_before(self, number: int) -> range:
        """The trials that `job` must be able to look up, for this one."""
        return range(len(self._known), number - AT_ONCE + 1)

    def job(
        self, number: int, trials: Mapping[int, SearchTrial], out: Path, seed: int
    ) -> Job[SearchTrial]:
        """Ask for them in order. One that is among the `trials` has failed, and is run again."""
        for earlier in self.learns_before(number):
            self._learn(trials[earlier])
        places = trials[number].places if number in trials else self._proposed(number, seed)
        options = {name: self._space[name][place] for name, place in places.items()}
        trial = SearchTrial(number, "pruned", places, as_stored(options), {})
        try:
            plan = self.plan(places, seed)
        except (InputError, RunError) as error:
            trial = _failed(trial, error)
            if not isinstance(error, RunError | UnavailableError):
                trial = replace(trial, state="impossible")
            return Job(lambda _: trial, lambda _: trial)
        folder = out / "trials" / str(number)
        run = functools.partial(_run, trial, plan, folder, self.scored_by, self._medians())
        return Job(run, functools.partial(_failed, trial))

    def _proposed(self, number: int, seed: int) -> dict[str, int]:
        if number == 0:
            return self._nearest_to_defaults()
        sampler = self._optuna.samplers.TPESampler
        self._study.sampler = sampler(seed=seed % 2**32, n_startup_trials=_RANDOM - AT_ONCE + 1)
        proposed = self._study.ask(self._ranges)
        self._study.tell(proposed, state=self._optuna.trial.TrialState.FAIL)  # so it is ignored
        return dict(proposed.params)

    def _learn(self, trial: SearchTrial) -> None:
        self._known.append(trial)
        known = {"params": trial.places, "intermediate_values": trial.marks, "value": trial.value}
        self._study.add_trial(
            self._optuna.trial.create_trial(
                state=self._state(trial), distributions=self._ranges, **known
            )
        )

    def _medians(self) -> dict[int, float]:
        """Of the finished trials, at each mark."""
        finished = [trial.marks for trial in self._known if trial.state == "finished"]
        marks = {mark for own in finished for mark in own} if len(finished) >= _UNPRUNED else ()
        return {x: statistics.median(own[x] for own in finished if x in own) for x in marks}

    def _state(self, trial: SearchTrial) -> Any:
        # The sampler steers away from a pruned trial, and ignores a failed one.
        states = self._optuna.trial.TrialState
        known = {"finished": states.COMPLETE, "failed": states.FAIL, "unscored": states.FAIL}
        return known.get(trial.state, states.PRUNED)

    def _nearest_to_defaults(self) -> dict[str, int]:
        def distance(value: Any, default: Any) -> float:
            numbers = isinstance(value, int | float) and isinstance(default, int | float)
            return (
                abs(value - default) if numbers else float(as_stored(value) != as_stored(default))
            )

        defaults = dict(self._base.config)
        return {
            name: int(np.argmin([distance(value, defaults.get(name)) for value in values]))
            for name, values in self._space.items()
        }


def _run(
    trial: SearchTrial,
    plan: Plan,
    path: Path,
    key: str,
    medians: Mapping[int, float],
    signals: Signals,
) -> SearchTrial:
    """A trial is stopped at a mark if its best so far is below the median there."""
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
        commands.train(lambda: plan, path, False, signals, callbacks)
        return trial if pruned else _scored(trial, plan, RunFolder(path), key)
    except (InputError, RunError) as error:
        return _failed(trial, error)


def _scored(trial: SearchTrial, plan: Plan, folder: RunFolder, key: str) -> SearchTrial:
    with scoring():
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
