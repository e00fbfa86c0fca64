"""How strong a self-play version is: an Elo rating, on which a random player has 0."""

import math
from collections.abc import Sequence

from ...actors.playing.series import Outcome
from ..progress.counters import EvaluationHistory, Rated


def rivals_in(scores: EvaluationHistory) -> list[Rated]:
    """The opponents for a rating: the versions that were rated last, and the leader."""
    rivals, leader = scores.rated, scores.leader
    if leader and scores.leader_weights and leader.rating is not None and not scores.outdated:
        rivals = [Rated(scores.leader_weights, leader.rating), *rivals]
    return list({rival.weights.version: rival for rival in rivals}.values())


def rating_error(episodes: int) -> float:
    """The standard error of the gap between two ratings, each from twice so many even games."""
    return 800 / math.log(10) / math.sqrt(episodes)


def rating_of(opponents: Sequence[float], games: Sequence[Sequence[Outcome]]) -> float:
    """The rating at which a player would expect the points that it scored in these games.

    `games[i]` were against the rating `opponents[i]`. One more game with each, drawn, keeps a clean
    sweep finite.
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
