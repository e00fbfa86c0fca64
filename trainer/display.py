"""Progress on stderr: a live panel in a terminal or notebook, and plain lines in a log."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from .diagnostics.forecast import advice, shares
from .diagnostics.machine import cores
from .progress.records import Summary
from .progress.returns import MIN_EPISODES
from .progress.scores import Score

if TYPE_CHECKING:
    from .console import SafeConsole

_BARS = "▁▂▃▄▅▆▇█"
_LOG_SECONDS = 5.0
_HISTOGRAM_BINS = 16
_MOST_AGENTS = 6
# A shorter run needs no speeding up, and its timings are rough.
_ADVISED_SECONDS = 1.0


def brief(number: float) -> str:
    """A number in three digits and a unit, such as 1.23M."""
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "K")):
        if abs(number) >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.3g}"


def score_text(value: float, decimals: int = 2) -> str:
    """A return as text, with three digits or more however small it is."""
    fixed = value == 0 or 10 ** (2 - decimals) <= abs(value) < 1e12
    return f"{value:.{decimals}f}" if fixed else f"{value:.3g}"


def rating_text(score: Score) -> str:
    """A self-play rating as a whole number, and never as -0."""
    return f"{score.rating:z.0f}"


def wrappers_change(wrapped: float | None, own: float | None) -> bool:
    """Whether the task's `own` return is known, and differs from the `wrapped` one."""
    return own is not None and wrapped is not None and not math.isclose(own, wrapped, rel_tol=1e-6)


def _return_text(score: Score | Summary) -> str:
    if score.mean_return is None:
        return "no episode has ended"
    if isinstance(score, Score) and score.rating is not None:
        wins = f"wins {score.win_rate:.0%}"
        return f"{wins} (return {score_text(score.mean_return)}), rating {rating_text(score)}"
    text, own = score_text(score.mean_return, 1), score.task_return
    if own is not None and wrappers_change(score.mean_return, own):
        text += f" ({score_text(own, 1)} without wrappers)"
    return text + " (cut short)" if isinstance(score, Score) and score.cut_episodes else text


def agents_text(returns: Mapping[str, float | None]) -> str:
    """The first few agents of a game as text, each with its mean return."""
    shown = [f"{name} {score_text(mean or 0)}" for name, mean in returns.items()][:_MOST_AGENTS]
    more = len(returns) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def best_text(summary: Summary) -> str | None:
    """Sentences on any evidence that an earlier policy is better than the last one."""
    best = summary.best
    if best.unchecked is not None:
        return (
            f"The policy after {brief(best.unchecked)} steps may be better than the last, but has "
            "not played against it. It is kept as unchecked.msgpack, which `eval --baseline` takes."
        )
    if best.env_steps == summary.env_steps or not best.by_evidence:
        return None
    words = f"The best policy is that after {brief(best.env_steps)} steps, which --best takes."
    if not (best.check and best.check.ours.conditions):
        return words
    ours = _figure_text(best.check.ours, best.check.measure)
    theirs = _figure_text(best.check.theirs, best.check.measure)
    how = best.check.ours.conditions.words()
    return f"{words} Its {ours} beat the last one's {theirs}, over {how}."


def _figure_text(score: Score, measure: str) -> str:
    if measure in score.info or measure == "mean_length":
        return f"{measure} of {score.info.get(measure, score.mean_length):.4g}"
    own = score.task_return if measure == "task_return" else None
    return f"return of {score.mean_return if own is None else own:.4g}"


def _ending_text(summary: Summary) -> str:
    target, mean = summary.target_return, getattr(summary, summary.target_of)
    if summary.status == "interrupted":
        return f"Interrupted. Go on with `yimpala resume {summary.run}`."
    if summary.solved:
        steps, seconds = brief(summary.steps_to_target or 0), summary.seconds_to_target
        has_fallen = mean is not None and mean < target
        since = ", but it has fallen below the target since" if has_fallen else ""
        return f"Solved after {steps} steps and {seconds:.2f} s{since}."
    if target is None:
        return "Done."
    if summary.is_unconfirmed(summary):
        return f"Done, at the target, but without the {MIN_EPISODES} whole episodes that prove it."
    return "Done, short of the target."


def _histogram_text(histogram: Mapping[str, int]) -> str:
    """A histogram of staleness as a line of bars, between its lowest and highest value."""
    lags = [int(lag) for lag in histogram] or [0]
    width = (max(lags) - min(lags)) // _HISTOGRAM_BINS + 1
    bins = [0] * ((max(lags) - min(lags)) // width + 1)
    for lag, count in histogram.items():
        bins[(int(lag) - min(lags)) // width] += count
    bars = "".join(_BARS[round(7 * count / max(bins))] if count else " " for count in bins)
    return f"{min(lags)} {bars} {max(lags)}"


def _status_lines(summary: Summary) -> dict[str, str]:
    """The panel's lines: each figure's text, by its name."""
    mean, target = summary.mean_return, summary.target_return
    staleness, queue = summary.staleness, summary.queue
    actors, learner = shares(summary.time["actors"]), shares(summary.time["learner"])
    speed = f"in {summary.train_seconds:.2f} s, {brief(summary.steps_per_second)}/s"
    figures = {
        "steps": f"{brief(summary.env_steps)} {speed}, {summary.updates:,} updates"
        if summary.updates
        else "none trained yet",
        "return": _return_text(summary),
        "staleness": f"mean {staleness.mean:.2f}, max {staleness.max}, "
        f"histogram {_histogram_text(staleness.histogram)}",
        "queue": f"{queue.depth} of {queue.capacity}, at most {queue.max_depth}",
        "waiting": f"actors {actors['waiting']:.0%}, learner {learner['waiting']:.0%}",
    }
    if target is not None:
        differs = summary.target_of == "task_return" and wrappers_change(mean, summary.task_return)
        figures["return"] += f" (target {target:g}{' without' if differs else ''})"
    if count := summary.recent_episodes:
        figures["return"] += f" over {count:,} episode{'s' if count > 1 else ''}"
        figures["return"] += " with sampled actions" if summary.last_eval else ""
    if summary.mean_length is not None:
        figures["return"] += f", length {summary.mean_length:.1f}"
    if summary.agents:
        figures["agents"] = agents_text(summary.agents)
    if own := summary.info | summary.logged:
        figures["yours"] = ", ".join(f"{name} {value:.4g}" for name, value in own.items())
    if (replay := summary.replay).samples:
        lag = replay.staleness.mean
        figures["replay"] = f"{brief(replay.samples)} steps, mean staleness {lag:.1f}"
    if dropped := summary.samples.dropped:
        figures["dropped"] = f"{brief(dropped)} steps"
    if last := summary.last_eval:
        name = "held out" if summary.objective.held_out else "evaluation"
        over = f" over {last.conditions.words()}" if last.conditions else ""
        figures[name] = _return_text(last) + over
    if restarts := summary.actor_restarts:
        figures["restarts"] = str(restarts)
    if simulated := summary.simulated:
        figures["simulated"] = simulated
    return figures


class Display:
    """Writes progress and notices to stderr. Without `progress`, only notices are shown.

    `on_closed` is called if the reader of a pipe has gone.
    """

    def __init__(self, progress: bool, on_closed: Callable[[], None] = lambda: None) -> None:
        self.shows_progress = progress
        self._on_closed = on_closed
        self._logged_at: float | None = None

    @functools.cached_property
    def _console(self) -> "SafeConsole":
        from .console import SafeConsole

        return SafeConsole(self._on_closed)

    def notice(self, text: str) -> None:
        """Say something that the user should not miss."""
        self._console.print(text, soft_wrap=True)

    def remark(self, text: str) -> None:
        """Say something about the run's progress."""
        if self.shows_progress:
            self.notice(text)

    def bar(self, title: str, total: int) -> contextlib.AbstractContextManager[Callable[..., None]]:
        """Show a progress bar, and yield a function that moves it one step on."""
        if self.shows_progress:
            return self._console.bar(title, total)
        return contextlib.nullcontext(lambda *_: None)

    def show(self, summary: Callable[[], Summary], done: float | None) -> None:
        """Show the run's state. `done` is the share of its steps or time that has passed."""
        if not self.shows_progress:
            return
        if self._console.is_terminal or self._console.is_jupyter:
            self._console.draw_panel(_status_lines(summary()), done)
        elif self._logged_at is None:
            self._logged_at = time.monotonic()
        elif time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            self.notice(
                " | ".join(f"{name} {text}" for name, text in _status_lines(summary()).items())
            )

    def end(self, summary: Summary, is_saved: bool, warnings: Sequence[str]) -> None:
        """Replace the live panel with the run's result, advice and any `warnings`."""
        self.close()
        if self.shows_progress:
            self._show_result(summary, is_saved)
        for warning in warnings:
            self.notice(warning)

    def _show_result(self, summary: Summary, is_saved: bool) -> None:
        if not is_saved:
            self.notice(f"No update was made, so {summary.run} is as it was.")
            return
        self._console.print_table(_status_lines(summary))
        if best := best_text(summary):
            self.notice(best)
        if (usage := summary.usage()) and summary.train_seconds >= _ADVISED_SECONDS:
            self.notice(" ".join(advice(usage, cores())))
        startup = summary.startup_seconds
        self.notice(
            f"{_ending_text(summary)} Start-up took {startup:.1f} s. Saved in {summary.run}"
        )

    def close(self) -> None:
        """Take the panel down."""
        if self.shows_progress:
            self._console.close_panel()
