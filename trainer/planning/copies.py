"""How many copies of an environment a run starts with, and how far it may add to them."""

import math
from typing import Any, NamedTuple

from ...actors.envs.pace import Growth, Limit, Overlap, Pace
from ...actors.envs.task import Task
from ...core.arrays import ceil_div
from ...learner.algorithm import algorithm_named
from ..diagnostics.machine import cores, memory_bytes
from ..options.config import Config
from .cores import default_actors, default_threads

MOST_COPIES = 128
# Each copy should get to play a few episodes, of this length unless a time limit says otherwise.
_EPISODES_EACH, _USUAL_EPISODE, _LEAST_COPIES = 4, 250, 4
_LEAST_UNROLL, _LEAST_RECURRENT_UNROLL = 4, 32
# A step that computes for this long dwarfs the learner's work on it.
COSTLY_SECONDS = 2e-3


class Adding(NamedTuple):
    """The terms on which a run may add copies of its environment, if their steps wait."""

    shortens_unroll: bool  # the user has not set it
    keeps_actors: bool = True  # the user has set several, which each need a copy


def is_measured(config: Config, task: Task) -> bool:
    """Whether the run's sizes depend on how long its steps take, which must then be measured."""
    is_sized = config.overlap is False or bool(config.overlap and config.envs_per_actor)
    # Gymnasium's own tasks, the games and what can be translated are known to compute.
    is_known = task.random_resets or task.translation
    return task.is_separate and not (is_known or is_sized or config.step_delay)


def most_copies(config: Config, task: Task) -> tuple[int, Limit]:
    """The most copies of its environment that a run may reach, and what sets that limit."""
    episode = min(task.time_limit or _USUAL_EPISODE, 1000)
    useful = (config.steps or config.budget) // (_EPISODES_EACH * episode)
    if useful >= MOST_COPIES:
        return MOST_COPIES, "allowed"
    return max(useful, _LEAST_COPIES), "steps"


def least_unroll(config: Config) -> int:
    """The shortest unroll. More copies shorten it down to this before they enlarge the batch."""
    if not algorithm_named(config.algo).needs_stretches:
        return 1
    return min(_LEAST_RECURRENT_UNROLL if config.recurrent else _LEAST_UNROLL, config.unroll)


def growth_of(config: Config, task: Task, overlap: Overlap, adding: Adding) -> Growth:
    """How far each actor may add copies, numbered after the first ones and the evaluator's."""
    actors, envs = config.actors or 1, config.envs_per_actor or 1
    most, limit = most_copies(config, task)
    each = max(most // actors, envs if config.overlap else 1)
    first = actors * envs + bool(config.eval_every)
    shortest = least_unroll(config) if adding.shortens_unroll else config.unroll
    return Growth(
        overlap=overlap,
        most=each,
        limit=limit,
        numbers=range(first, first + actors * each, actors),
        steps=ceil_div(config.fresh_size, actors),
        unrolls=range(shortest, config.unroll + 1),
        cores=cores() / actors,
        memory=memory_bytes() / actors,
        spares=int(bool(config.eval_every)),
    )


def sizes_at(config: Config, task: Task, pace: Pace, adds: bool) -> dict[str, Any]:
    """Choose the actors, their environments and the learner's threads, for steps of this pace.

    A run that `adds` copies starts with one for each actor. Any other gets as many as the pace was
    measured with.
    """
    if not pace.waits:
        if pace.computing < COSTLY_SECONDS:
            return {}
        actors = config.actors or default_actors(config, task, pace.computing)
        sized = config.model_copy(update={"actors": actors})
        return {"actors": actors, "learner_threads": default_threads(sized, task, pace.computing)}
    if config.envs_per_actor:
        return {"overlap": config.envs_per_actor > 1}
    copies, actors = copies_at(config, task, pace), config.actors or 1
    if pace.limit == "failure" and config.eval_every and not adds:  # leave one to the evaluator
        copies = max(copies - 1, 1)
    envs = 1 if adds else max(copies // actors, 1)
    # The learner can share half a core with them.
    busy_cores = math.ceil(copies * pace.work / (pace.waiting + pace.work) - 0.5)
    sizes = {"actors": actors, "envs_per_actor": envs, "overlap": adds or envs > 1}
    return sizes | {"learner_threads": max(cores() - busy_cores, 1)}


def copies_at(config: Config, task: Task, pace: Pace) -> int:
    """How many copies a task whose steps wait gets: as measured, or else all that are allowed."""
    return pace.copies if pace.is_overlapped or pace.limit else most_copies(config, task)[0]
