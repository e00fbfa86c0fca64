"""Compares settings over their seeds, and says which is better or that the seeds can't tell."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from ...trainer.display import score_text
from ...trainer.progress.paired import Paired
from . import evidence
from .differences import Difference, differences, least_seeds
from .estimates import Spread, Values, rounded, spread
from .results import INFO, Baseline, Comparison, Results, Trial

Criterion = Literal["final_score", "steps_to_target", "seconds_to_target"]
# The first of these on which two settings really differ decides between them.
_REASONS = {
    "final_score": "it ends with a higher score",
    "seconds_to_target": "it reaches {} sooner",
    "steps_to_target": "it reaches {} in fewer steps",
}
_NAMES = {
    "final_score": "final score",
    "seconds_to_target": "time to {}",
    "steps_to_target": "steps to {}",
}

# A setting that reaches the target sooner, but is this unlikely to end higher, does not win.
_DOUBTFUL = 0.4


def seeds_needed(settings: int) -> int:
    """The fewest seeds with which a clear difference between two settings is sure to show."""
    return least_seeds(math.comb(settings, 2) * len(_REASONS))


def compare(
    labels: Sequence[str],
    trials: Sequence[Trial],
    target: float | None,
    caveat: str = "",
    decide_up_to: Criterion = "seconds_to_target",
) -> Comparison:
    """Judge the labelled settings by their runs. The order of neither changes the verdict.

    The final score decides first, then the steps and the seconds to the target, as far as
    `decide_up_to` allows. Without a `target`, one is taken from the curves. `caveat` ends the
    verdict's text. Benches, searches and reports all use this function.
    """
    score = _common_score(trials) if target is None else target
    if decide_up_to == "final_score":
        score = None
    if target is None:
        trials = [replace(t, figures=t.figures | _time_to_reach(t, score)) for t in trials]
    known = ["final_score"] if score is None else list(_REASONS)
    tested = [name for name in known if name != "seconds_to_target" or name == decide_up_to]
    fair = {x: {f: evidence.values(trials, x, f, only_fair=True) for f in tested} for x in labels}
    tests = differences(fair, itertools.combinations(labels, 2))
    of_info = sorted({name for trial in trials for name in trial.figures if name.startswith(INFO)})
    shown = [*known, "steps_per_second", *of_info]
    settings = {x: {f: spread(f, evidence.values(trials, x, f)) for f in shown} for x in labels}

    beaten = _beaten(tests)
    losers = {loser for _, loser in beaten}
    is_timed = decide_up_to == "seconds_to_target" and evidence.times_are_fair(trials)
    leader = min(labels, key=lambda x: (x in losers, *_rank(settings[x], is_timed), x))
    wins = {loser: figure for (winner, loser), figure in beaten.items() if winner == leader}
    rivals = [label for label in labels if label != leader and label not in wins]
    doubts = [
        loser
        for loser, figure in wins.items()
        if figure != "final_score" and _may_end_lower(leader, loser, fair, tests)
    ]

    if wins:
        reasons = (text for name, text in _REASONS.items() if name in wins.values())
        reason = " or ".join(text.format(target_text(score)) for text in reasons)
        words = [f"{leader} is better than {_listed(wins)}: {reason}."]
        if doubts:
            words.append(f"But it may end with a lower score than {_listed(doubts)}.")
        if rivals:
            words.append(f"These seeds can't tell it from {_listed(rivals)}.")
    elif beaten:
        words = [f"These seeds can't tell which is best, but it is not {_listed(losers)}."]
    elif rivals:
        words, needed = ["These seeds can't tell which is better."], seeds_needed(len(labels))
        if min(len(figures["final_score"]) for figures in fair.values()) < needed:
            words.append(f"To show a difference, give each setting {needed} seeds.")
    else:
        words = [f"Only {leader} has run so far."]
    winner = leader if wins and not (rivals or doubts) else None
    verdict = " ".join([*words, *evidence.cautions(trials), caveat]).strip()
    return Comparison(verdict, leader, winner, score, settings, tests)


def against_baseline(baseline: Baseline, results: Results) -> Baseline:
    """The baseline with its scores, and each setting's difference from it over the runs so far."""
    differences, scores = {}, {}
    for row in results.rows:
        trials = [trial for trial in results.trials_of(row.label) if trial.is_evidence]
        pairs = [trial.baseline_pair for trial in trials if trial.baseline_pair]
        ours, theirs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if theirs:
            scores[row.label] = statistics.fmean(theirs)
        # To leave out a run that diverged or never ended an episode would flatter its setting.
        is_complete = all(trial.figures.get("final_score") is not None for trial in trials)
        among = len(results.variants)
        differences[row.label] = Paired.of(ours, theirs, among) if is_complete else Paired()
    tasks = {(task.get("arguments"), task.get("wrappers")) for task in results.tasks.values()}
    score = statistics.fmean(scores.values()) if scores and len(tasks) == 1 else None
    return replace(baseline, score=score, scores=scores, differences=differences)


def caveat(scored_by: str, wrapped: bool, reward_wrappers: Sequence[str], same_task: bool) -> str:
    """Sentences on what the scores measure, unless that is simply the return of one task."""
    changers = " and ".join(sorted(set(reward_wrappers)))
    words = [] if same_task else ["The environments differ, and each setting is scored on its own."]
    if scored_by == "task_return" and wrapped:
        words.append(f"Scores leave out {changers or 'what wrappers do to the rewards'}.")
    elif changers:
        words.append(f"Scores are as {changers} changes them.")
    return " ".join(words)


def target_text(score: float | None) -> str:
    """A target score, as short as it can be written."""
    return f"{float(score_text(score or 0, 1)):g}"


def details(found: Comparison) -> list[str]:
    """A sentence for each other setting, with the leader's chances of doing better."""

    def chances(other: str) -> Iterator[str]:
        for test in _between(found.differences, found.leader, other):
            ours, theirs = (found.settings[x][test.figure].values for x in (found.leader, other))
            name = _NAMES[test.figure].format(target_text(found.score))
            if (chance := _win_chance(test, found.leader)) is None:
                yield f"unknown in {name}"
            elif test.figure == "final_score" or any(x is not None for x in ours + theirs):
                yield f"{chance:.0%} in {name}{'' if test.real else ' (within the noise)'}"

    return [
        f"{found.leader} against {other}, probability of improvement: {'; '.join(chances(other))}."
        for other in sorted(found.settings, key=lambda x: (*_rank(found.settings[x], True), x))
        if other != found.leader
    ]


def _beaten(tests: Sequence[Difference]) -> dict[tuple[str, str], str]:
    """For each winner and loser, the first figure on which they really differ."""
    beaten: dict[tuple[str, str], str] = {}
    for test in tests:
        pair = (test.first, test.second) if test.first_is_ahead else (test.second, test.first)
        if test.real and pair[::-1] not in beaten:
            beaten.setdefault(pair, test.figure)
    return beaten


def _may_end_lower(
    one: str, other: str, values: Mapping[str, Mapping[str, Values]], tests: Sequence[Difference]
) -> bool:
    """Whether setting `one` may well end with a lower score than the `other`."""
    scores = [*values[one]["final_score"], *values[other]["final_score"]]
    unknown = any(score is not None and math.isnan(score) for score in scores)
    return unknown or (_win_chance(_between(tests, one, other)[0], one) or 0) <= _DOUBTFUL


def _between(tests: Sequence[Difference], one: str, other: str) -> list[Difference]:
    return [test for test in tests if {test.first, test.second} == {one, other}]


def _win_chance(test: Difference, label: str) -> float | None:
    is_first = test.first == label
    return test.probability if is_first or test.probability is None else 1 - test.probability


def _rank(figures: dict[str, Spread], is_timed: bool) -> tuple[float, float]:
    """A key that sorts the highest score first, and then whichever reaches the target soonest."""
    score = figures["final_score"].iqm
    cost = figures.get("seconds_to_target" if is_timed else "steps_to_target")
    return math.inf if score is None else -rounded(score), (cost and cost.iqm) or math.inf


def _common_score(trials: Sequence[Trial]) -> float | None:
    """A target four fifths of the way up the typical curve of all runs, so it favours none."""
    curves = [trial.curve for trial in trials if trial.curve] or [[(0, 0, 0)]]
    first, last = (rounded(statistics.median(curve[end][2] for curve in curves)) for end in (0, -1))
    return rounded(first + 0.8 * (last - first)) if last > first else None


def _time_to_reach(trial: Trial, score: float | None) -> dict[str, float | None]:
    """When a run's curve reaches the score for good, since its first points may be luck."""
    steps = seconds = None
    for point in reversed(trial.curve):
        if score is None or rounded(point[2]) < score:
            break
        steps, seconds, _ = point
    return {"steps_to_target": steps, "seconds_to_target": seconds}


def _listed(labels: Iterable[str]) -> str:
    *first, last = sorted(labels)
    return f"{', '.join(first)} or {last}" if first else last
