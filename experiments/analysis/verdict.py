"""Compares settings over their seeds, and says which is better or that the seeds can't tell."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from ...trainer.display import score_text
from . import evidence
from .differences import Difference, differences, least_seeds
from .estimates import Spread, Values, rounded, spread
from .results import INFO, Comparison, Trial

Ground = Literal["final_score", "steps_to_target", "seconds_to_target"]
# The first of these on which two settings really differ decides between them.
_GROUNDS = {
    "final_score": "it ends with a higher score",
    "seconds_to_target": "it reaches {} sooner",
    "steps_to_target": "it reaches {} in fewer steps",
}
_NAMES = {
    "final_score": "final score",
    "seconds_to_target": "time to {}",
    "steps_to_target": "steps to {}",
}

# A setting that is sooner there, but this unlikely to end higher, is no clear winner.
_DOUBTFUL = 0.4


def seeds_needed(settings: int) -> int:
    """The fewest with which a clear difference between two of the settings is sure to show."""
    return least_seeds(math.comb(settings, 2) * len(_GROUNDS))


def compare(
    labels: Sequence[str],
    trials: Sequence[Trial],
    target: float | None,
    caveat: str = "",
    upto: Ground = "seconds_to_target",
) -> Comparison:
    """The one verdict of benches, searches and reports. No order of its arguments changes it.

    `upto` is the last of the final score, the steps and the seconds that may decide.
    """
    score = None if upto == "final_score" else _common_score(trials) if target is None else target
    if target is None:
        trials = [replace(t, figures=t.figures | _reaching(t, score)) for t in trials]
    known = ["final_score"] if score is None else list(_GROUNDS)
    tested = [name for name in known if name != "seconds_to_target" or name == upto]
    fair = {x: {f: evidence.fair_values(trials, x, f) for f in tested} for x in labels}
    found = differences(fair, itertools.combinations(labels, 2))
    own = sorted({name for trial in trials for name in trial.figures if name.startswith(INFO)})
    shown = [*known, "steps_per_second", *own]
    settings = {x: {f: spread(f, evidence.values(trials, x, f)) for f in shown} for x in labels}

    beaten = _beaten(found)
    losers, timed = (
        {loser for _, loser in beaten},
        upto == "seconds_to_target" and evidence.times_are_fair(trials),
    )
    leader = min(labels, key=lambda x: (x in losers, *_rank(settings[x], timed), x))
    wins = {loser: figure for (winner, loser), figure in beaten.items() if winner == leader}
    rivals = [label for label in labels if label != leader and label not in wins]
    doubts = [
        loser
        for loser, figure in wins.items()
        if figure != "final_score" and _may_end_lower(leader, loser, fair, found)
    ]
    if wins:
        grounds = (text for name, text in _GROUNDS.items() if name in wins.values())
        reason = " or ".join(text.format(target_text(score)) for text in grounds)
        words = [f"{leader} is better than {_listed(list(wins))}: {reason}."]
        if doubts:
            words.append(f"But it may end with a lower score than {_listed(doubts)}.")
        if rivals:
            words.append(f"These seeds can't tell it from {_listed(rivals)}.")
    elif beaten:
        words = [f"These seeds can't tell which is best, but it is not {_listed(list(losers))}."]
    elif rivals:
        words, needed = ["These seeds can't tell which is better."], seeds_needed(len(labels))
        if min(len(figures["final_score"]) for figures in fair.values()) < needed:
            words.append(f"To show a difference, give each setting {needed} seeds.")
    else:
        words = [f"Only {leader} has run so far."]
    winner = leader if wins and not (rivals or doubts) else None
    verdict = " ".join([*words, *evidence.cautions(trials), caveat]).strip()
    return Comparison(verdict, leader, winner, score, settings, found)


def caveat(scored_by: str, wrapped: bool, reward_wrappers: Sequence[str], same_task: bool) -> str:
    """Say what the scores are of, where that is not simply the one task."""
    changers = " and ".join(sorted(set(reward_wrappers)))
    words = [] if same_task else ["The environments differ, and each setting is scored on its own."]
    if scored_by == "task_return" and wrapped:
        words.append(f"Scores leave out {changers or 'what wrappers do to the rewards'}.")
    elif changers:
        words.append(f"Scores are as {changers} changes them.")
    return " ".join(words)


def target_text(score: float | None) -> str:
    """A score to reach, as short as it can be written."""
    return f"{float(score_text(score or 0, 1)):g}"


def details(found: Comparison) -> list[str]:
    """The leader against each other setting, on the figures that either has."""

    def chances(other: str) -> Iterator[str]:
        for test in _between(found.differences, found.leader, other):
            values = (
                x for s in (found.leader, other) for x in found.settings[s][test.figure].values
            )
            name, chance = (
                _NAMES[test.figure].format(target_text(found.score)),
                _chance(test, found.leader),
            )
            if chance is None:
                yield f"unknown in {name}"
            elif test.figure == "final_score" or any(value is not None for value in values):
                yield f"{chance:.0%} in {name}{'' if test.real else ' (within the noise)'}"

    return [
        f"{found.leader} against {other}, probability of improvement: {'; '.join(chances(other))}."
        for other in sorted(found.settings, key=lambda x: (*_rank(found.settings[x], True), x))
        if other != found.leader
    ]


def _beaten(tests: Sequence[Difference]) -> dict[tuple[str, str], str]:
    """From a winner and a loser to the figure that decides between them."""
    beaten: dict[tuple[str, str], str] = {}
    for test in tests:
        pair = (test.first, test.second) if test.first_is_ahead else (test.second, test.first)
        if test.real and pair[::-1] not in beaten:
            beaten.setdefault(pair, test.figure)
    return beaten


def _may_end_lower(
    one: str, other: str, values: Mapping[str, Mapping[str, Values]], tests: Sequence[Difference]
) -> bool:
    scores = [*values[one]["final_score"], *values[other]["final_score"]]
    unknown = any(score is not None and math.isnan(score) for score in scores)
    return unknown or (_chance(_between(tests, one, other)[0], one) or 0) <= _DOUBTFUL


def _between(tests: Sequence[Difference], one: str, other: str) -> list[Difference]:
    return [test for test in tests if {test.first, test.second} == {one, other}]


def _chance(test: Difference, label: str) -> float | None:
    is_first = test.first == label
    return test.probability if is_first or test.probability is None else 1 - test.probability


def _rank(figures: dict[str, Spread], timed: bool) -> tuple[float, float]:
    """The highest score first, and among equals the one that is there soonest."""
    score = figures["final_score"].iqm
    cost = figures.get("seconds_to_target" if timed else "steps_to_target")
    return math.inf if score is None else -rounded(score), (cost and cost.iqm) or math.inf


def _common_score(trials: Sequence[Trial]) -> float | None:
    """Four fifths of the way up the typical curve. It ignores the labels, so it favours none."""
    curves = [trial.curve for trial in trials if trial.curve] or [[(0, 0, 0)]]
    first, last = (rounded(statistics.median(curve[end][2] for curve in curves)) for end in (0, -1))
    return rounded(first + 0.8 * (last - first)) if last > first else None


def _reaching(trial: Trial, score: float | None) -> dict[str, float | None]:
    """Where the curve reaches the score for good, since its first points may be luck."""
    steps = seconds = None
    for point in reversed(trial.curve):
        if score is None or rounded(point[2]) < score:
            break
        steps, seconds, _ = point
    return {"steps_to_target": steps, "seconds_to_target": seconds}


def _listed(labels: Sequence[str]) -> str:
    *first, last = sorted(labels)
    return f"{', '.join(first)} or {last}" if first else last
