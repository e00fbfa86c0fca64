"""The page of a search: its space, its trials, and its winner against the defaults."""

from collections.abc import Callable
from typing import Any

from ...experiments.analysis.results import Results
from ...experiments.tuning.search import SearchTrial
from ...experiments.tuning.tuner import Tuning
from ...trainer.display import score_text
from ...trainer.options.texts import arguments_text, value_text
from ..content import bench_table
from .benches import bench_page
from .charts import ACCENT, GREEN, ORANGE, Plot, Point, Series
from .rendering import render

_MOST_LISTED = 20
_SPREAD = 0.5  # the width over which trials with one value are drawn, so that none is hidden

Table = tuple[list[str], list[list[tuple[str, str]]]]  # headings, and rows of (value, remark)


def search_page(tuning: Tuning, check: Results | None) -> str:
    """A search's page as HTML. `check` is the winner's bench, or None if it has not ended."""
    searched = [name for name, values in tuning.space.items() if len(values) > 1]
    given: dict[str, Any] = {
        "question": "Which options are best?",
        "tuning": tuning,
        "findings": _findings(tuning, check),
        "space": _space_table(tuning),
        "by_trial": _plot_by_trial(tuning, searched),
        "by_option": [_plot_by_option(tuning, name) for name in searched],
        "trials": _trials_table(tuning, searched),
    }
    if check:
        return bench_page(check, "search.html", **given)
    return render("search.html", [], sheet=None, **given)


def _findings(tuning: Tuning, check: Results | None) -> list[str]:
    states = [trial.state for trial in tuning.trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    counts = f"Of its {len(states)} trials: {counts}."
    if not (check and (found := check.comparison)):
        return ["The search has not ended, so it has no winner yet. Repeat its command.", counts]
    headline = {
        "tuned": "Tuning helped: the winner beats the defaults on fresh seeds.",
        "defaults": "Tuning did not help: the defaults beat the winner on fresh seeds.",
    }.get(found.winner or "", "Fresh seeds show no clear gain of the winner over the defaults.")
    scores = [found.settings.get(x, {}).get("final_score") for x in ("tuned", "defaults")]
    tuned, usual = (_score_text(x.iqm if x else None, absent="unknown") for x in scores)
    return [
        headline,
        f"On those seeds the winner, trial {tuning.winner}, has a final score of {tuned}, and the "
        f"defaults of {usual}. best.toml has {arguments_text(tuning.options) or 'the defaults'}.",
        *bench_table.sheet(check).findings,
        counts,
    ]


def _space_table(tuning: Tuning) -> Table:
    winner = next((t.options for t in tuning.trials if t.number == tuning.winner), None)
    rows = []
    for name, values in tuning.space.items():
        cells = [name, value_text(winner[name]) if winner else "-"]
        cells += value_text(tuning.config.get(name)), ", ".join(map(value_text, values))
        rows.append([(cell, "") for cell in cells])
    return ["option", "winner", "default", "searched"], rows


def _series(tuning: Tuning, point: Callable[[SearchTrial, float], Point]) -> list[Series]:
    """The dots of the trials' final scores, and the winner's. A pruned trial has no score."""
    scored = [(t, t.final_score) for t in tuning.trials if t.final_score is not None]
    winner = [point(*pair) for pair in scored if pair[0].number == tuning.winner]
    return [
        Series("finished", ACCENT, "dots", [point(*pair) for pair in scored]),
        Series("winner", GREEN, "best", winner),
    ]


def _plot_by_trial(tuning: Tuning, searched: list[str]) -> Plot:
    def point(trial: SearchTrial, score: float) -> Point:
        return Point(trial.number, score, f"trial {trial.number}: {_options_text(trial, searched)}")

    best = list[Point]()
    for trial in tuning.trials:
        if trial.final_score is not None:
            value = max(trial.final_score, best[-1].y) if best else trial.final_score
            best.append(Point(trial.number, value, f"up to trial {trial.number}"))
    last = tuning.trials[-1].number
    every = 1 if last < 10 else 5 * (last // 40 + 1)
    ticks: dict[Any, str] = {n: str(n) for n in range(0, last + 1, every)}
    return Plot(
        "Final score by trial",
        "trial 0 is the nearest to the defaults",
        [Series("best so far", ORANGE, "line", best), *_series(tuning, point)],
        ticks if last in ticks else ticks | {last: ""},
    )


def _plot_by_option(tuning: Tuning, name: str) -> Plot:
    values, last = tuning.space[name], max(tuning.trials[-1].number, 1)

    def point(trial: SearchTrial, score: float) -> Point:
        place = trial.places[name] + _SPREAD * (trial.number / last - 0.5)
        return Point(place, score, f"trial {trial.number}: {_options_text(trial, [name])}")

    ticks: dict[Any, str] = dict(enumerate(map(value_text, values)))
    return Plot(f"Final score by {name}", "", _series(tuning, point), ticks)


def _trials_table(tuning: Tuning, searched: list[str]) -> Table:
    def rank(trial: SearchTrial) -> tuple[bool, float]:
        return trial.value is None, -(trial.value or 0)

    rows = []
    for trial in sorted(tuning.trials, key=rank)[:_MOST_LISTED]:
        state = "winner" if trial.number == tuning.winner else trial.state
        options = _options_text(trial, searched), trial.error or ""
        score, value = (_score_text(trial.final_score), state), (_score_text(trial.value), "")
        rows.append([(f"trial {trial.number}", ""), score, value, options])
    return ["", "final score", "with its curve", "options"], rows


def _options_text(trial: SearchTrial, searched: list[str]) -> str:
    return arguments_text({name: trial.options[name] for name in searched})


def _score_text(score: float | None, absent: str = "-") -> str:
    return absent if score is None else score_text(score, 1)
