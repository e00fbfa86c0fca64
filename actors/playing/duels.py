"""Has two players play the same episodes, or take turns, so that they can be compared."""

import contextlib
import statistics
from collections.abc import Callable
from typing import NamedTuple

from ...kernels.randomness import generator
from ...policy.rules import AnyPolicy
from ..envs.task import Task
from .players import Alternation
from .series import Outcome, Outcomes, Series, is_endless
from .streams import ORDER_STREAM


class Entrant(NamedTuple):
    """A player, and the task with the masks and the order of keys that this player needs."""

    task: Task
    player: AnyPolicy


class Duel(NamedTuple):
    """The episodes of two players, in order. `ours[i]` and `theirs[i]` are a fair pair."""

    alone: list[Outcome]  # the first player's, as it would have played them without the second
    ours: list[Outcome]
    theirs: list[Outcome]
    same_episodes: bool | None  # False: they took turns. None: their own actions decide.


Play = Callable[[Task, AnyPolicy | Alternation, Series], Outcomes]


def duel(first: Entrant, second: Entrant, series: Series, play: Play) -> Duel:
    """Have both play the series. If they did not meet the same luck, they take turns instead.

    Later episodes may begin differently for a good reason: what a player left in stock is still
    there. So the test is that both begin alike, and that each can repeat its own episodes.
    """
    as_ended = [list(play(*entrant, series)) for entrant in (first, second)]
    ours, theirs = map(sorted, as_ended)
    if is_endless(ours, series) or is_endless(theirs, series):  # nothing can be compared
        return Duel(ours, ours, theirs, same_episodes=None)
    replays = zip((first, second), as_ended, strict=True)
    if ours[0].start == theirs[0].start and all(_repeats(*x, series, play) for x in replays):
        begin_alike = [x.start for x in ours] == [x.start for x in theirs]
        return Duel(ours, ours, theirs, same_episodes=begin_alike or None)
    return Duel(ours, *_take_turns(first, second, series, play), same_episodes=False)


def _repeats(entrant: Entrant, before: list[Outcome], series: Series, play: Play) -> bool:
    """Whether a player's first episodes go as they did `before`, when it plays them again.

    The commonest course, such as a return of 0 where rewards are rare, may repeat by chance. So
    the replay goes on until it has met enough others.
    """
    if entrant.task.random_resets:
        return True
    courses = [(x.start, x.total, x.length) for x in before]
    commonest, missing = statistics.mode(courses), len(courses) // 20 + 3
    with contextlib.closing(play(*entrant, series)) as again:
        for course, now in zip(courses, again, strict=False):
            if course != (now.start, now.total, now.length):
                return False
            if not (missing := missing - (course != commonest)):
                break
    return True


def _take_turns(
    first: Entrant, second: Entrant, series: Series, play: Play
) -> tuple[list[Outcome], list[Outcome]]:
    """Have both share one series. Each opens a random half of the rounds, so no drift matters."""
    openers = generator(series.seed, ORDER_STREAM).permutation(series.episodes) % 2
    order = [index for opener in openers.tolist() for index in (opener, 1 - opener)]
    gets_masks = [task.masked or bool(task.game) for task, _ in (first, second)]
    turns = Alternation((first.player, second.player), gets_masks, order)
    task = second.task if second.task.masked else first.task
    played = sorted(play(task, turns, series._replace(episodes=len(order))))
    ours, theirs = ([x for x in played if order[x.number] == index] for index in (0, 1))
    return ours, theirs
