"""A search for good options, in which Optuna proposes each trial and prunes the poor ones."""

import shutil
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
from ...trainer.playing.scores import ENDLESS
from ...trainer.running.run import Callbacks
from ...trainer.storage.folder import RunFolder
from ...trainer.supervision.signals import Signals
from .. import resuming
from ..request import ARGUMENT, Request
from ..resuming import as_stored
from ..runner import curve_of, final_figures, scored_by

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
    value: float | None = None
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
    """Its trials depend on the seed and on those before, and not on where it was interrupted."""

    def __init__(self, request: Request, base: Plan, space: dict[str, list[Any]]) -> None:
        self._optuna = optuna = need("optuna", "Tuning")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._request, self._base, self._space = request, base, space
        self.scored_by = scored_by([base])
        self._ranges = {
            name: optuna.distributions.IntDistribution(0, len(values) - 1)
            for name, values in space.items()
        }
        pruner = optuna.pruners.MedianPruner(_UNPRUNED)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)

    def plan(self, places: Mapping[str, int], seed: int) -> Plan:
        """The plan of a point of the space."""
        changes = {name: self._space[name][place] for name, place in places.items()}
        return self._request.plan({**self._base.fit.changed, **changes, "seed": seed})

    def remember(self, trial: SearchTrial) -> None:
        """Take in a trial that was run before a resume."""
        known = {"params": trial.places, "intermediate_values": trial.marks, "value": trial.value}
        self._study.add_trial(
            self._optuna.trial.create_trial(
                state=self._state(trial), distributions=self._ranges, **known
            )
        )

    def run(
        self, number: int, out: Path, signals: Signals, places: Mapping[str, int] | None = None
    ) -> SearchTrial:
        """A trial at these `places`, or at the next. The first is the nearest to the defaults."""
        seed = self._base.config.seed + number
        self._study.sampler = self._optuna.samplers.TPESampler(seed=seed % 2**32)
        if places or number == 0:
            self._study.enqueue_trial(places or self._nearest_to_defaults())
        proposed, marks = self._study.ask(self._ranges), dict[int, float]()
        options = {name: self._space[name][place] for name, place in proposed.params.items()}
        trial = SearchTrial(number, "pruned", proposed.params, as_stored(options), marks)
        config, pruned = self._base.config, False

        def prune(row: dict[str, Any]) -> bool:
            nonlocal pruned
            used = (row["env_steps"], config.steps), (row["train_seconds"], config.seconds)
            share = max(amount / limit for amount, limit in used if limit)
            mark = sum(share >= mark for mark in _MARKS)
            score = (row["last_eval"] or {} if config.self_play else row).get(self.scored_by)
            if mark and mark not in marks and share < 1 and score is not None:
                marks[mark] = score
                proposed.report(marks[mark], mark)
                pruned = pruned or proposed.should_prune()
            return pruned

        folder = RunFolder(out / "trials" / str(number))
        shutil.rmtree(folder.path, ignore_errors=True)  # an interrupted trial starts again
        plan = None
        try:
            plan = self.plan(trial.places, seed)
            commands.train(lambda: plan, folder.path, False, signals, Callbacks(prune))
            if not pruned:
                trial = self._scored(trial, plan, folder)
        except (InputError, RunError) as error:
            trial = replace(trial, state="failed", error=resuming.cause(error))
            if isinstance(error, DivergedError):
                trial = replace(trial, state="diverged")
            elif not plan and not isinstance(error, RunError | UnavailableError):
                trial = replace(trial, state="impossible")
        self._study.tell(proposed, trial.value, self._state(trial))
        return trial

    def _scored(self, trial: SearchTrial, plan: Plan, folder: RunFolder) -> SearchTrial:
        with resuming.scoring():
            found = self._request.score(plan.config, folder, plan.config.seed)
        figures = final_figures(found, self.scored_by)
        if (score := figures["final_score"]) is None:
            cause = ENDLESS if "cut_episodes" in figures else "Its returns cannot be compared."
            return replace(trial, state="unscored", error=cause)
        curve = np.array(curve_of(folder, self.scored_by) or [(1, 0, score)])
        mean = np.average(curve[:, 2], weights=np.diff(curve[:, 0], prepend=0))
        value = float((1 - _CURVE_SHARE) * score + _CURVE_SHARE * mean)
        return replace(trial, state="finished", value=value, final_score=score)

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
