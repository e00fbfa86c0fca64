"""How strong a self-play version is: an Elo rating, on which a random player has 0."""

import math
from collections.abc import Sequence

from ...actors.playing.series import Outcome
from ..progress.counters import Evaluations, Rated

_LATEST = 2


def rivals_in(scores: Evaluations) -> list[Rated]:
    """The latest versions to be rated, and the leader."""
    rivals, leader = scores.rated, scores.leader
    if leader and scores.leader_weights and leader.rating is not None and not scores.outdated:
        rivals = [Rated(scores.leader_weights, leader.rating), *rivals]
    return list({rival.weights.version: rival for rival in rivals}.values())


def remember(scores: Evaluations, rated: Rated) -> None:
    """Make it one of the latest."""
    scores.rated = [*scores.rated, rated][-_LATEST:]


def rating_error(episodes: int) -> float:
    """The standard error of the gap between two ratings, each from twice so many even games."""
    return 800 / math.log(10) / math.sqrt(episodes)


def rating_of(opponents: Sequence[float], games: Sequence[Sequence[Outcome]]) -> float:
    """The one at which it would expect the points that it scored against each of these ratings.

    One more game with each, drawn, keeps a clean sweep finite.
    """
    points = sum(0.5 + sum(((game.result or 0) + 1) / 2 for game in own) for own in games)

    def expected(rating: float) -> float:
        odds = (math.pow(10, min((theirs - rating) / 400, 300)) for theirs in opponents)
        return sum((len(own) + 1) / (1 + x) for own, x in zip(games, odds, strict=True))

    low, high = min(opponents) - 4000, max(opponents) + 4000
    while high - low > 0.01:  # SciPy's root finders would add an import to a run's start
        middle = (low + high) / 2
        low, high = (middle, high) if expected(middle) < points else (low, middle)
    return round(low, 1)
