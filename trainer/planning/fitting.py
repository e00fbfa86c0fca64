"""Fits a run's sizes to what its steps cost, and estimates how many it will get."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...actors.envs.pace import Pace
from ...actors.envs.task import Task
from ..diagnostics.machine import cores
from ..options.config import Config
from .copies import copies_at, sizes_at

# Copies are added ahead of a run only until they make these steps a second, or these in all.
_ENOUGH_RATE, _ENOUGH_STEPS = 500, 50_000


class Fit(NamedTuple):
    """What follows from a run's pace."""

    pace: Pace | None = None
    sizes: Mapping[str, Any] = {}
    reasons: tuple[str, ...] = ()  # for the user
    steps: float | None = None  # that it is likely to make in its `seconds`


NO_FIT = Fit()


def fit(config: Config, task: Task, pace: Pace | None, adds_copies: bool) -> Fit:
    """Choose the sizes for steps of this pace, if it is known."""
    if not pace:
        return NO_FIT
    sizes = sizes_at(config, task, pace, adds_copies)
    reasons = (_cost_words(pace, sizes),) if sizes else ()
    return Fit(pace, sizes, reasons, _steps_in_time(config, task, pace, sizes))


def deciding_rate(config: Config) -> float:
    """The steps a second beyond which a run need not know its pace. 0 if it never needs to."""
    if not config.seconds or (config.steps or math.inf) <= _ENOUGH_STEPS:
        return 0.0
    return min(_ENOUGH_RATE, _ENOUGH_STEPS / config.seconds) + 1


def _cost_words(pace: Pace, sizes: Mapping[str, Any]) -> str:
    """A sentence on what a step costs, for the first line of a run."""
    chooses_copies = pace.waits and "envs_per_actor" in sizes
    return pace.cost_words() + (", so copies are added while they pay" if chooses_copies else "")


def _steps_in_time(
    config: Config, task: Task, pace: Pace, sizes: Mapping[str, Any]
) -> float | None:
    """The steps that slow environments will make before `seconds` ends the run. Else None."""
    if not (config.seconds and sizes):
        return None
    actors = sizes.get("actors") or config.actors or cores()
    copies = actors * (config.envs_per_actor or 0) or copies_at(config, task, pace)
    rate = (copies if pace.waits else actors) / (pace.waiting + pace.work)
    return min(config.steps or config.budget, rate * config.seconds)
