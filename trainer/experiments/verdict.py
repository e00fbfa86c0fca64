"""Compares settings over their seeds, and says which is better or that the seeds can't tell."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

from .differences import Difference, differences, least_seeds
from .estimates import Spread, spread
from .results import INFO, Comparison, Trial

# The first of these on which two settings really differ decides between them.
_GROUNDS = {
    "final_score": "it ends with a higher score",
    "seconds_to_target": "it reaches {:g} sooner",
    "steps_to_target": "it reaches {:g} in fewer steps",
}
_NAMES = {
    "final_score": "final score",
    "seconds_to_target": "time to {:g}",
    "steps_to_target": "steps to {:g}",
}


OWN_TASKS = "The environments differ, and each setting is scored on its own."
# A setting that is sooner there, but this unlikely to end higher, is no clear winner.
_DOUBTFUL = 0.4


def compare(
    labels: Sequence[str],
    trials: Sequence[Trial],
    target: float | None,
    caveat: str = "",
    timed: bool = True,
) -> Comparison:
    """A run that failed counts as the worst. Unless `timed`, only final scores are compared."""
    score = (_common_score(trials) if target is None else target) if timed else None
    runs = [
        (trial.label, trial.figures | (_reaching(trial, score) if target is None else {}))
        for trial in trials
    ]

    def values(label: str, figures: Sequence[str]) -> dict[str, list[float | None]]:
        return {name: [run.get(name) for x, run in runs if x == label] for name in figures}

    tested = list(_GROUNDS)[: 1 if score is None else None]
    found = differences({x: values(x, tested) for x in labels}, itertools.combinations(labels, 2))
    own = dict.fromkeys(name for _, run in runs for name in run if name.startswith(INFO))
    shown = [*tested, "steps_per_second", *own]
    settings = {x: {f: spread(f, v) for f, v in values(x, shown).items()} for x in labels}
    beaten: dict[tuple[str, str], str] = {}  # the winner and the loser, to the figure
    for test in found:
        pair = (test.first, test.second)[:: 1 if test.probability > 0.5 else -1]
        if test.real and pair[::-1] not in beaten:
            beaten.setdefault((pair[0], pair[1]), test.figure)
    losers = {loser for _, loser in beaten}
    leader = min(labels, key=lambda label: (label in losers, *_rank(settings[label])))
    wins = {loser: figure for (winner, loser), figure in beaten.items() if winner == leader}
    rivals = [label for label in labels if label != leader and label not in wins]
    doubts = [x for x in wins if _chance(_between(found, leader, x)[0], leader) <= _DOUBTFUL]
    fewest = min(len(figures["final_score"].values) for figures in settings.values())
    if wins:
        grounds = (text.format(score) for name, text in _GROUNDS.items() if name in wins.values())
        words = [f"{leader} is better than {_listed(list(wins))}: {' or '.join(grounds)}."]
        words += [f"But it may end with a lower score than {_listed(doubts)}."] * bool(doubts)
        words += [f"These seeds can't tell it from {_listed(rivals)}."] * bool(rivals)
    elif beaten:
        words = [f"These seeds can't tell which is best, but it is not {_listed(sorted(losers))}."]
    elif rivals:
        words, needed = ["These seeds can't tell which is better."], least_seeds(len(found))
        words += [f"To show a difference, give each setting {needed} seeds."] * (fewest < needed)
    else:
        words = [f"Only {leader} has run so far."]
    winner = leader if wins and not (rivals or doubts) else None
    return Comparison(" ".join([*words, caveat]).strip(), leader, winner, score, settings, found)


def details(found: Comparison) -> list[str]:
    """The leader against each other setting, on the figures that either has."""

    def chances(other: str) -> Iterator[str]:
        for test in _between(found.differences, found.leader, other):
            values = (
                x for s in (found.leader, other) for x in found.settings[s][test.figure].values
            )
            if test.figure == "final_score" or any(value is not None for value in values):
                name, noise = _NAMES[test.figure].format(found.score), " (within the noise)"
                yield f"{_chance(test, found.leader):.0%} in {name}" + noise * (not test.real)

    return [
        f"{found.leader} against {other}, probability of improvement: {'; '.join(chances(other))}."
        for other in sorted(found.settings, key=lambda label: _rank(found.settings[label]))
        if other != found.leader
    ]


def _between(tests: Sequence[Difference], one: str, other: str) -> list[Difference]:
    return [test for test in tests if {test.first, test.second} == {one, other}]


def _chance(test: Difference, label: str) -> float:
    return test.probability if test.first == label else 1 - test.probability


def _rank(figures: dict[str, Spread]) -> tuple[float, float]:
    """The highest score first, and among equals the one that is there soonest."""
    score, seconds = figures["final_score"].iqm, figures.get("seconds_to_target")
    return math.inf if score is None else -score, (seconds and seconds.iqm) or math.inf


def _common_score(trials: Sequence[Trial]) -> float | None:
    """Four fifths of the way up the typical curve. It ignores the labels, so it favours none."""
    curves = [trial.curve for trial in trials if trial.curve] or [[(0, 0, 0)]]
    first, last = (statistics.median(curve[end][2] for curve in curves) for end in (0, -1))
    return float(f"{first + 0.8 * (last - first):.3g}") if last > first else None


def _reaching(trial: Trial, score: float | None) -> dict[str, float | None]:
    """Where the curve reaches the score for good, since its first points may be luck."""
    curve = [] if score is None or trial.error else trial.curve
    above = list(itertools.takewhile(lambda point: point[2] >= (score or 0), reversed(curve)))
    steps, seconds, _ = above[-1] if above else (None, None, None)
    return {"steps_to_target": steps, "seconds_to_target": seconds}


def _listed(labels: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(labels[:-1]), labels[-1]))) if labels else ""
