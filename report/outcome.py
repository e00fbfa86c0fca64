"""A run in sentences: whether it learnt, how well, how fast and what limited it."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..trainer.display import agents_text, brief, wrappers_change
from ..trainer.options.texts import arguments_text
from ..trainer.playing.paired import Paired
from ..trainer.progress.returns import MIN_EPISODES
from .lines import Columns
from .meanings import bottleneck
from .runs import RunRecord

_FEW_EPISODES, _LEAST_POOLED = 10, 5
_OVERFIT = 0.2  # a fall by this share of the evaluations' range
_STATUS = {
    "failed": "The run failed.",
    "crashed": "The run crashed.",
    "interrupted": "The run was interrupted.",
    "running": "The run is still going.",
}


class _Point(NamedTuple):
    mean: float
    low: float
    high: float
    episodes: int  # that the mean covers

    def above(self, other: "_Point") -> bool:
        """By over three standard errors, with a quarter of the episodes' range as their spread."""
        ranges = [(p.high - p.low, max(p.episodes, 1)) for p in (self, other)]
        error = math.hypot(*(span / 4 / math.sqrt(episodes) for span, episodes in ranges))
        # The first episodes to end are the short ones, which the range must also cover.
        return self.mean - other.mean > max(3 * error, 0.1 * max(ranges)[0])


def outcome(run: RunRecord, columns: Columns) -> list[str]:
    """The headline, and then the rest."""
    stopped = _STATUS.get(run.status, "")
    if not run.rows:
        return [f"{stopped} It has made no update.".strip()]
    steps, seconds = brief(run.latest.env_steps), brief(run.latest.train_seconds)
    speed = f"It trained {steps} steps in {seconds} s, which is {brief(run.speed)} steps a second."
    headline, *rest = _playing(run) if run.settings["self_play"] else _learning(run, columns)
    course = " ".join([*rest, speed, stopped]).strip()
    return [headline, *_evaluated(run, columns), *_baselines(run), course, bottleneck(run)]


def _evaluated(run: RunRecord, columns: Columns) -> list[str]:
    last, best = run.summary.last_eval, run.summary.best_eval
    if run.settings["self_play"] or not last:
        return []
    held_out = run.settings["eval_env_args"]
    where = f"On held-out data ({arguments_text(held_out)})" if held_out else "In evaluation"
    words = f"{where}, the latest policy scores {last.mean_return:.4g}"
    if not best or best.env_steps == last.env_steps:
        return [f"{words}, and is the best so far." if best else f"{words}."]
    words += f". The best, after {brief(best.env_steps)} steps, scores {best.mean_return:.4g}"
    points = zip(columns["env_steps"], columns["mean_return"], strict=True)
    since = [mean for steps, mean in points if steps >= best.env_steps and mean is not None]
    fall = best.mean_return - last.mean_return
    extent = max(scores := run.evaluations()["mean_return"]) - min(scores)
    if held_out and since and since[-1] >= since[0] and fall > _OVERFIT * extent:
        words += ". Training's return has not fallen since, so it may be overfitting"
    return [f"{words}. Give --best to use that one."]


def _baselines(run: RunRecord) -> list[str]:
    sentences = []
    for found in run.baselines():
        subject = f"The {'best' if found.best else 'last'} policy"
        if found.env_steps != run.summary.env_steps:
            subject += f" as of step {found.env_steps:,}"
        name = " on ".join(filter(None, (found.name, run.data_of(found))))
        sentences.append(Paired(found.difference, found.low, found.high).sentence(subject, name))
    return sentences


def _playing(run: RunRecord) -> list[str]:
    last, best = run.latest.last_eval, run.summary.best_eval
    if not last:
        return ["It has not been evaluated, so its strength is unknown."]
    wins = f"it wins {last.win_rate:.0%} of its games and loses {last.loss_rate:.0%}"
    earns = f"its mean return is {last.mean_return:.4g} ({agents_text(last.agents)})"
    by_return = run.settings["best_by"] == "mean_return"  # where wins say little
    if by_return:
        words = [f"Against a random player {earns}.", f"There {wins}."]
    else:
        words = [f"Against a random player {wins}. Its rating is {last.rating:z.0f}."]
        words.append(f"In those games {earns}.")
    if best and best.env_steps != last.env_steps:
        figure = f"scores {best.mean_return:.4g}" if by_return else f"is rated {best.rating:z.0f}"
        words.append(f"The best, after {brief(best.env_steps)} steps, {figure}.")
    return words


def _pooled(rows: Sequence[Sequence[Any]]) -> _Point:
    """The last row's returns. One or two episodes show no spread, so earlier ones join them."""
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
    names = "mean_return", "min_return", "max_return", "recent_episodes", "episodes"
    # Returns from before a change of the environment are another task's.
    moved = [change.env_steps for change in run.summary.changes if "task" in change.options]
    table = zip(columns["env_steps"], *(columns[name] for name in names), strict=True)
    rows = [row for steps, *row in table if row[0] is not None and steps > max(moved, default=0)]
    if not rows:
        return ["No episode has ended, so there is no return to judge it by."]
    counts = zip(columns["env_steps"], columns["episodes"], strict=True)
    before = max((count for steps, count in counts if steps <= max(moved, default=0)), default=0)
    points = [
        _pooled(rows[: index + 1])
        for index, row in enumerate(rows)
        if row[-1] - before >= _FEW_EPISODES or index == len(rows) - 1
    ]
    first, peak, last = points[0], max(points), points[-1]
    change = f"the mean return went from {first.mean:.4g} to {last.mean:.4g}"
    change += " since the environment changed" if moved else ""
    going = run.status == "running"
    if len(points) == 1:
        few = "updates" if len(rows) == 1 else "episodes"
        words = [f"Too few {few} to tell whether it learnt: the mean return is {last.mean:.4g}."]
    elif last.above(first):
        words = [f"It learnt: {change}."]
    else:
        verdict = "No clear learning" + (" yet" if going else "")
        words = [f"{'It got worse' if first.above(last) else verdict}: {change}."]
    if peak.above(last) and peak.above(first):
        words.append(f"It had been as high as {peak.mean:.4g}.")

    summary, target = run.summary, run.summary.target_return
    held = getattr(run.latest, summary.target_of)
    if wrappers_change(run.latest.mean_return, run.latest.task_return):
        words.append(f"Without its wrappers, the return is {run.latest.task_return:.4g}.")
    if target is None or held is None:
        return words
    if summary.steps_to_target is not None:
        steps, seconds = brief(summary.steps_to_target), summary.seconds_to_target or 0
        reached = f"reached the target of {target:g} after {steps} steps and {brief(seconds)} s"
        if held >= target:
            return [f"Solved: it {reached}.", f"In all, {change}.", *words[1:]]
        return [*words, f"It {reached}, and {'is now' if going else 'ended'} below it."]
    if held < target:
        words.append(f"It {'is still' if going else 'ended'} short of the target of {target:g}.")
    return words
