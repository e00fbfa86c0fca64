"""A series of episodes for one player, or for two that are to be compared."""

import contextlib
import itertools
from collections.abc import Callable, Generator
from typing import NamedTuple

from ...core.heartbeat import Heartbeat
from ...kernels.randomness import generator
from ...policy.rules import AnyPolicy
from ..envs.task import Task
from .episodes import Outcome, play
from .matches import Look, play_games
from .players import Turns


class Series(NamedTuple):
    """Which episodes are played, and how."""

    episodes: int
    seed: int
    max_steps: int | None = None
    sample: bool = False
    copies: int = 1
    against: AnyPolicy | None = None  # in a game


class Entrant(NamedTuple):
    """A player, and the task as that player reads it."""

    task: Task
    player: AnyPolicy


class Duel(NamedTuple):
    """The episodes of two players, in order. `ours[i]` and `theirs[i]` are a fair pair."""

    alone: list[Outcome]  # the first player's, as it would have played them without the second
    ours: list[Outcome]
    theirs: list[Outcome]
    same_episodes: bool  # otherwise they took turns


Outcomes = Generator[Outcome, None, None]
Play = Callable[[Task, AnyPolicy | Turns, Series], Outcomes]


def play_series(
    task: Task,
    player: AnyPolicy | Turns,
    series: Series,
    heartbeat: Heartbeat,
    look: Look = lambda *_: None,
) -> Outcomes:
    """The episodes or games as they end. Only a game shows its states to `look`."""
    episodes, seed, max_steps, sample, copies, against = series
    sampler = generator(seed) if sample else None
    if task.game:
        return play_games(
            task, player, episodes, seed, heartbeat, max_steps, sampler, against, look
        )
    return play(task, player, episodes, seed, max_steps, sampler, copies, heartbeat)


def duel(first: Entrant, second: Entrant, series: Series, play: Play) -> Duel:
    """Each plays the series. If they did not meet the same episodes, they take turns instead."""
    as_ended = list(play(*first, series))
    alone = sorted(as_ended)
    if is_endless(alone, series):  # nothing can be compared, and a second try would take as long
        return Duel(alone, alone, sorted(play(*second, series)), same_episodes=True)
    with contextlib.closing(play(*second, series)) as outcomes:
        theirs = sorted(itertools.takewhile(lambda x: x.start == alone[x.number].start, outcomes))
    is_whole = len(theirs) == len(alone)
    if is_endless(theirs, series) or (is_whole and _repeats(first, series, play, as_ended)):
        return Duel(alone, alone, theirs, same_episodes=True)
    return Duel(alone, *_take_turns(first, second, series, play), same_episodes=False)


def is_endless(outcomes: list[Outcome], series: Series) -> bool:
    """Whether the guard has cut an episode, which ends a series."""
    return not series.max_steps and any(outcome.cut for outcome in outcomes)


def _repeats(entrant: Entrant, series: Series, play: Play, before: list[Outcome]) -> bool:
    """Whether its first episodes still go as they did. First observations may not show a drift."""
    count = 0 if entrant.task.random_resets else min(len(before) // 10 + 2, len(before) - 1)
    with contextlib.closing(play(*entrant, series)) as again:
        return all(
            (then.start, then.total, then.length) == (now.start, now.total, now.length)
            for then, now in zip(before[:count], again, strict=False)
        )


def _take_turns(
    first: Entrant, second: Entrant, series: Series, play: Play
) -> tuple[list[Outcome], list[Outcome]]:
    """Each goes first in a random half of the rounds, so no drift or cycle favours either."""
    openers = generator(series.seed, 8).permutation(series.episodes) % 2
    order = [index for opener in openers.tolist() for index in (opener, 1 - opener)]
    gets_masks = [task.masked or bool(task.game) for task, _ in (first, second)]
    turns = Turns((first.player, second.player), gets_masks, order)
    task = second.task if second.task.masked else first.task
    played = sorted(play(task, turns, series._replace(episodes=len(order))))
    ours, theirs = ([x for x in played if order[x.number] == index] for index in (0, 1))
    return ours, theirs
