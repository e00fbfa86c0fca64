"""Fits a run's defaults to what its steps cost, and to how many it will get."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ...actors.envs.pace import Pace
from ...actors.envs.task import Task
from ...core.options import declared
from ..diagnostics.machine import cores
from ..options.config import Config
from ..options.texts import value_text
from .copies import COSTLY_SECONDS, copies_at, sizes_at

# A policy that learns fast may settle before it has met a rare reward. So cheap steps, of which the
# user can have more, must be fewer to count as few.
_FEW_STEPS, _FEW_CHEAP_STEPS = 50_000, 10_000
# The most steps a second that the defaults for few steps can keep up with.
_MAX_FEW_RATE = 500
# Whoever sets one of these has said how samples are to be used.
_REUSE = ("batch_size", "epochs", "minibatches", "replay_share", "replay_size", "max_staleness")


class Fit(NamedTuple):
    """Defaults that follow from a run's pace and its budget."""

    pace: Pace | None = None
    sizes: Mapping[str, Any] = {}
    kinds: tuple[str, ...] = ()  # more files of defaults
    reasons: tuple[str, ...] = ()  # for the user
    # The options that those files have changed, for a search to start from.
    changed: Mapping[str, Any] = {}

    def having_changed(self, usual: Config, config: Config, had_preset: bool) -> "Fit":
        """This fit, with a record of how its `kinds` turned the `usual` config into `config`."""
        changed = {name: value for name, value in config if value != getattr(usual, name)}
        changed = {"preset": "none", **changed} if had_preset else changed
        if not changed:
            return self
        cause = "Steps are few" if "_few" in self.kinds else "Steps are costly"
        named = [name for name in ("preset", "algo") if name in changed] or changed
        values = {name.replace("_", "-"): value_text(changed[name]).strip("[]") for name in named}
        flags = " ".join(f"--{name} {value}" for name, value in values.items())
        reason = f"{cause}, so it learns more from each: {flags}"
        return self._replace(changed=changed, reasons=(*self.reasons, reason))


NO_FIT = Fit()


def fit(
    config: Config,
    task: Task,
    given: Collection[str],
    pace: Pace | None,
    *,
    adds: bool,
    settled: bool,
    has_preset: bool,
) -> Fit:
    """Choose sizes and further files of defaults, for a config that has the usual defaults.

    `adds` says that the run adds copies of its environment. If the defaults are `settled`, only the
    sizes are chosen.
    """
    sizes = sizes_at(config, task, pace, adds) if pace else {}
    reasons = (_cost_words(pace, sizes),) if pace and sizes else ()
    if settled or task.compiled or task.game or any(name in given for name in _REUSE):
        return Fit(pace, sizes, reasons=reasons)
    waits = pace.waits if pace else bool(config.overlap and task.is_separate)
    kinds = ["_costly"] if waits or (pace and pace.computing >= COSTLY_SECONDS) else []
    if _expected_steps(config, task, pace, sizes) <= (_FEW_STEPS if kinds else _FEW_CHEAP_STEPS):
        kinds += ["_few", "_few_and_waiting"] if waits else ["_few"]
    if has_preset and "_few_and_waiting" not in kinds:  # it was tuned for many cheap steps
        kinds = []
    return Fit(pace, sizes, kinds=tuple(kinds), reasons=reasons)


def may_switch(config: Config, given: Collection[str]) -> bool:
    """Whether the usual algorithm may be replaced: not with `init` or any algorithm's option."""
    return not (config.init or any(declared(Config)[name].per_algorithm for name in given))


def deciding_rate(config: Config) -> float:
    """The steps a second beyond which a run's steps are not few. 0 if no rate decides that."""
    if not config.seconds or (config.steps or math.inf) <= _FEW_STEPS:
        return 0.0
    return min(_MAX_FEW_RATE, _FEW_STEPS / config.seconds) + 1


def _cost_words(pace: Pace, sizes: Mapping[str, Any]) -> str:
    """A sentence on what a step costs, for the first line of a run."""
    chooses_copies = pace.waits and "envs_per_actor" in sizes
    return pace.cost_words() + (", so copies are added while they pay" if chooses_copies else "")


def _expected_steps(
    config: Config, task: Task, pace: Pace | None, sizes: Mapping[str, Any]
) -> float:
    """The steps that the run is likely to make. Infinite if many, or if nothing limits them."""
    steps = config.steps or math.inf
    if config.seconds and pace:
        actors = sizes.get("actors") or config.actors or cores()
        copies = actors * (config.envs_per_actor or 0) or copies_at(config, task, pace)
        copies = copies if pace.waits else actors  # that step at once
        if (rate := copies / (pace.waiting + pace.work)) <= _MAX_FEW_RATE:
            steps = min(steps, rate * config.seconds)
    no_stop = not (config.steps or config.seconds) and config.target_return is None
    return config.budget if no_stop else steps
