"""Which episodes are to be played, and what comes of each."""

from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core.processes.heartbeat import Heartbeat
from ...policy.rules import AnyPolicy
from ..envs.task import Task
from .players import Alternation
from .streams import EpisodeStreams

_MOST_COPIES = 16

# A function that is shown the environment at each of its states, and the number of steps so far.
Look = Callable[[Any, int], object]


class Series(NamedTuple):
    """Which episodes are played, and how."""

    episodes: int
    seed: int
    max_steps: int | None = None  # at which an episode is cut
    sample: bool = False  # actions are drawn, and are not the likeliest
    copies: int = 1  # of the environment, which share the episodes
    against: AnyPolicy | None = None  # the opponent in a game
    reseed: bool = True  # each of a single agent's episodes gets its own random streams


class Playthrough(NamedTuple):
    """A series that is being played, with all that `play` has prepared for it."""

    task: Task
    player: AnyPolicy | Alternation
    series: Series
    limit: int  # the steps at which an episode is cut
    sampler: np.random.Generator | None  # draws the actions, unless they are the likeliest
    streams: EpisodeStreams
    heartbeat: Heartbeat


def default_copies(task: Task, held: int | None) -> int:
    """How many copies share an evaluation's episodes. `held` is how many an actor ran.

    An unknown environment may go through scenarios in turn, and each copy would start at the first.
    """
    return min(held or _MOST_COPIES, _MOST_COPIES) if task.random_resets else 1


class Outcome(NamedTuple):
    """The results of one episode that has ended."""

    number: int  # its place among those asked for
    total: float  # its return
    length: int
    info: dict[str, float]  # the logged keys that it had
    task_total: float  # its return beneath all wrappers; NaN if that is no number
    cut: bool  # it was stopped before its end
    start: str  # a hash of its first observation
    agents: Mapping[str, float] = {}  # of a game: the return of each that the policy played
    result: int | None = None  # against an opponent: 1 for a win, 0 for a draw, -1 for a loss


Outcomes = Generator[Outcome, None, None]


def is_endless(outcomes: list[Outcome], series: Series) -> bool:
    """Whether an episode was cut by the guard against endless ones, which ends a series."""
    return not series.max_steps and any(outcome.cut for outcome in outcomes)
