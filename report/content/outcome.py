"""A run in sentences: whether it learnt, how well, how fast and what limited it."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...trainer.diagnostics.forecast import bottleneck
from ...trainer.display import agents_text, best_text, brief, rating_text
from ...trainer.progress.returns import MIN_EPISODES, rough_error
from . import stored_scores
from .curves import Columns
from .run_record import RunRecord

_FEW_EPISODES, _LEAST_POOLED = 10, 5
_STATUS = {
    "failed": "The run failed.",
    "crashed": "The run crashed.",
    "interrupted": "The run was interrupted.",
    "running": "The run is still going.",
}


class _Point(NamedTuple):
    """The returns of the recent episodes, at one point of a run."""

    mean: float
    low: float
    high: float
    episodes: int  # that the mean covers

    def is_clearly_above(self, other: "_Point") -> bool:
        """Whether this mean is above the other by more than three standard errors."""
        ranges = [(p.high - p.low, max(p.episodes, 1)) for p in (self, other)]
        error = math.hypot(*(rough_error(span, episodes) for span, episodes in ranges))
        # The first episodes to end are the short ones, which the range must also cover.
        return self.mean - other.mean > max(3 * error, 0.1 * max(ranges)[0])


def outcome(run: RunRecord, columns: Columns) -> list[str]:
    """The paragraphs at the top of a run's page, with the headline first. Some may be empty."""
    stopped = _STATUS.get(run.status, "")
    if not (run.rows and run.speed):
        return [f"{stopped} It has made no update.".strip()]
    steps, seconds = brief(run.latest.env_steps), brief(run.latest.train_seconds)
    speed = f"It trained {steps} steps in {seconds} s, which is {brief(run.speed)} steps a second."
    if run.objective.training_counts:
        (headline, *rest), evaluated = (
            _with_target(run, _learning(run, columns)),
            _latest_evaluation(run),
        )
    else:
        (headline, *rest), evaluated = _self_play_strength(run), ""
    course = " ".join([*rest, speed, stopped]).strip()
    best = best_text(run.summary) or ""
    usage, cores = run.summary.usage(), run.summary.cores
    limit = bottleneck(usage, cores)[0] if usage and cores else ""
    return [headline, *stored_scores.sentences(run), evaluated, best, course, limit]


def _latest_evaluation(run: RunRecord) -> str:
    if not (last := run.newest.last_eval):
        return ""
    how = f", over {last.conditions.words()}" if last.conditions else ""
    return (
        f"In its latest evaluation {run.objective.where}{how}, the policy after "
        f"{brief(last.env_steps)} steps scored {run.objective.return_of(last):.4g}."
    )


def _self_play_strength(run: RunRecord) -> list[str]:
    if not (last := run.newest.last_eval):
        return ["It has not been evaluated, so its strength is unknown."]
    wins = f"it wins {last.win_rate:.0%} of its games and loses {last.loss_rate:.0%}"
    earns = f"its mean return is {last.mean_return:.4g} ({agents_text(last.agents)})"
    how = []
    if last.conditions:
        how.append(f"That is after {brief(last.env_steps)} steps, over {last.conditions.words()}.")
    if run.objective.measure != "rating":  # where wins say little
        return [f"Against a random player {earns}.", f"There {wins}.", *how]
    headline = f"Against a random player {wins}. Its rating is {rating_text(last)}."
    return [headline, f"In those games {earns}.", *how]


def _pooled_point(rows: Sequence[Sequence[Any]]) -> _Point:
    """The returns at the last row. A few episodes show no spread, so earlier ones join them."""
    points, count, oldest = [], 0, math.inf
    for mean, low, high, recent, episodes in reversed(rows):
        if episodes <= oldest:  # it shares no episode with those taken
            points.append(_Point(mean, low, high, recent or min(episodes, MIN_EPISODES)))
            count, oldest = count + points[-1].episodes, episodes - points[-1].episodes
        if count >= _LEAST_POOLED:
            break
    means, lows, highs, counts = zip(*points, strict=True)
    return _Point(statistics.fmean(means, counts), min(lows), max(highs), count)


def _learning(run: RunRecord, columns: Columns) -> list[str]:
    """Sentences on what the return in training has done. The first is a headline."""
    names = "mean_return", "min_return", "max_return", "recent_episodes", "episodes"
    # Returns from before a change of the environment are another task's.
    changed_at, steps = run.task_changed_at, columns["env_steps"]
    known = [
        n for n, x in enumerate(columns["mean_return"]) if x is not None and steps[n] > changed_at
    ]
    if not known:
        return ["No episode has ended, so there is no return to judge it by."]
    rows = [[columns[name][n] for name in names] for n in known]
    counts = zip(steps, columns["episodes"], strict=True)
    before = max((count for at, count in counts if at <= changed_at), default=0)
    judged = [
        n for n, row in enumerate(rows) if row[-1] - before >= _FEW_EPISODES or n == len(rows) - 1
    ]
    points = [_pooled_point(rows[: n + 1]) for n in judged]
    first, peak, last = points[0], max(points), points[-1]
    since = " since the environment changed" if changed_at >= 0 else ""
    span = f"from {first.mean:.4g} to {last.mean:.4g}{since}"
    change = f"the mean return in training went {span}"
    own = [columns["task_return"][known[n]] for n in (judged[0], judged[-1])]
    if len(points) == 1:
        few = "updates" if len(rows) == 1 else "episodes"
        mean = run.objective.return_of(run.latest)
        return [f"Too few {few} to tell whether it learnt: the mean return is {mean:.4g}."]
    if run.has_wrappers and None not in own:  # the two may disagree, and one may have no fixed unit
        wrapped = [f"With its wrappers, {change}."] if run.return_key == "mean_return" else []
        own_span = f"from {own[0]:.4g} to {own[1]:.4g}{since}"
        return [f"The task's own return in training went {own_span}.", *wrapped]
    if last.is_clearly_above(first):
        words = [f"It learnt: {change}."]
    elif first.is_clearly_above(last):  # as it also does where a curriculum makes the task harder
        words = [f"The mean return in training fell {span}."]
    else:
        words = [f"No clear learning{' yet' * (run.status == 'running')}: {change}."]
    if peak.is_clearly_above(last) and peak.is_clearly_above(first):
        words.append(f"It had been as high as {peak.mean:.4g}.")
    return words


def _with_target(run: RunRecord, words: list[str]) -> list[str]:
    """The sentences in `words`, with one on how the run stands to its target."""
    summary, newest, target = run.summary, run.newest, run.summary.target_return
    if target is None or (mean := getattr(run.latest, summary.target_of)) is None:
        return words
    now = "is now" if run.status == "running" else "ended"
    reached = next((x for x in (summary, newest) if x.steps_to_target is not None), None)
    if reached:
        steps, seconds = brief(reached.steps_to_target or 0), brief(reached.seconds_to_target or 0)
        when = f"reached the target of {target:g} after {steps} steps and {seconds} s"
        if mean >= target:
            return [f"Solved: it {when}.", *words]
        return [*words, f"It {when}, and {now} below it."]
    if summary.is_unconfirmed(newest):
        why = f"too short to confirm that, which takes {MIN_EPISODES} episodes"
        return [f"It {now} at the target of {target:g}, but the run is {why}.", *words]
    return [*words, f"It {now} below the target of {target:g}."] if mean < target else words
