"""A bench's results as a table of text, which the terminal, the page and the picture all show."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from ...experiments.analysis.estimates import MIN_SEEDS
from ...experiments.analysis.findings import answer, efficiency
from ...experiments.analysis.results import INFO, Baseline, Comparison, Results, Row, Trial
from ...experiments.analysis.verdict import target_text
from ...trainer.display import brief, score_text

_Style = Callable[[float], str]
_PERCENT, _FIXED = "{:.0%}".format, "{:.2f}".format
_SCORE = functools.partial(score_text, decimals=1)
# For each kind of bench: its figures, with their headings and formats.
_COLUMNS: dict[str, dict[str, tuple[str, _Style]]] = {
    "throughput": {
        "steps_per_second": ("trained steps/s", brief),
        "collected_per_second": ("collected steps/s", brief),
        "bare_per_second": ("bare steps/s, one core", brief),
        "trained_share_of_bare": ("trained, of bare x cores used", _PERCENT),
        "collected_share_of_bare": ("collected, of the same", _PERCENT),
    },
    "scaling": {
        "steps_per_second": ("steps/s", brief),
        "cores_busy": ("cores busy", _FIXED),
        "staleness_mean": ("staleness", _FIXED),
        "mean_return": ("return", _SCORE),
    },
    "modes": {
        "steps_per_second": ("steps/s", brief),
        "seconds_to_target": ("seconds to target", _FIXED),
        "steps_to_target": ("steps to target", brief),
        "final_score": ("final score", _SCORE),
        "staleness_mean": ("staleness", _FIXED),
    },
    "compare": {
        "final_score": ("final score", _SCORE),
        "steps_to_target": ("steps to target", brief),
        "seconds_to_target": ("seconds to target", _FIXED),
        "steps_per_second": ("steps/s", brief),
    },
}


def title(results: Results, *, with_reasons: bool = True) -> str:
    """A line on what was measured: the environment, the budget, and any runs that are missing."""
    simulated = f"; simulated: {results.simulated}" if results.simulated else ""
    done, planned = len(results.trials), results.planned_runs
    partial = f"; only {done} of {planned} runs finished" if done < planned else ""
    budgets = {(config["steps"], config["seconds"]) for config in results.variants.values()}
    (steps, _), *others = budgets or [(None, None)]
    each = f", {brief(steps)} steps a run" if steps and not others else ""
    stepped = results.stepped if with_reasons else results.stepped.partition(", because")[0]
    return f"{results.env} ({stepped}){each}{simulated}{partial}"


def provenance(results: Results) -> str:
    """The command, the hardware and the versions."""
    machine = results.machine
    versions = ", ".join(map(" ".join, machine["versions"].items()))
    return f"{results.command}\n{machine['cpu']}, {machine['cores']} cores; {versions}"


def interval_name(fewest_runs: int) -> str:
    """What to call the intervals. With too few runs, they do not hold 95% of the time."""
    return "95% bootstrap interval" if fewest_runs >= MIN_SEEDS else "rough range"


def time_shares(row: Row) -> dict[str, dict[str, float]]:
    """For each role, the median share of its time that each part took, unless that is none."""
    return {
        role: {part: share for part, share in row.medians(role).items() if share}
        for role in ("actors", "learner")
    }


class Cell(NamedTuple):
    """A figure over the runs of one setting, and its interval. None is infinite, or unknown."""

    value: float | None
    low: float | None
    high: float | None
    runs: list[float | None]  # each run's own value


class Column(NamedTuple):
    """One figure of every setting."""

    figure: str
    heading: str
    style: _Style
    cells: list[Cell]

    @property
    def is_score(self) -> bool:
        """Whether the figure can be negative, so that its scale need not start at 0."""
        return self.figure in ("final_score", "mean_return", "over_baseline") or "/" in self.figure

    def words(self, cell: Cell) -> tuple[str, str]:
        """A cell's value as text, and its interval if it has one."""
        absent = "-"
        if self.figure.endswith("_to_target"):
            absent = "never" if cell.runs else "unknown"
        value, low, high = (absent if x is None else self.style(x) for x in cell[:3])
        known = len(cell.runs) > 1 and (cell.low, cell.high) != (None, None)
        return value, f"{low} to {high}" if known else ""


def compared_columns(found: Comparison) -> list[Column]:
    """The columns of a comparison, whose values are interquartile means."""

    def cells(figure: str) -> list[Cell]:
        spreads = (figures[figure] for figures in found.settings.values())
        return [Cell(s.iqm, s.low, s.high, s.values) for s in spreads]

    own = (name for name in found.settings[found.leader] if name.startswith(INFO))
    theirs = (Column(name, name.removeprefix(INFO), _SCORE, cells(name)) for name in own)
    return [*_columns("compare", found.score, cells), *theirs]


def columns_of(results: Results) -> list[Column]:
    """The columns that this kind of bench shows."""

    def cells(figure: str) -> list[Cell]:
        pairs = ((row.figures[figure], results.values(row.label, figure)) for row in results.rows)
        return [Cell(e.median, e.low, e.high, values) for e, values in pairs]

    if results.comparison:
        first, *rest = compared_columns(results.comparison)
        over = [_over_baseline(results, results.baseline)] if results.baseline else []
        return [first, *over, *rest]
    return _columns(results.kind, results.target_return, cells)


def _over_baseline(results: Results, baseline: Baseline) -> Column:
    cells = []
    for row in results.rows:
        pairs = filter(None, (trial.baseline_pair for trial in results.trials_of(row.label)))
        found = baseline.differences[row.label]
        cells.append(Cell(found.difference, found.low, found.high, [a - b for a, b in pairs]))
    return Column("over_baseline", "above the baseline", _SCORE, cells)


def _columns(kind: str, target: float | None, cells: Callable[[str], list[Cell]]) -> list[Column]:
    return [
        Column(figure, heading.replace("target", target_text(target)), style, cells(figure))
        for figure, (heading, style) in _COLUMNS[kind].items()
        if target is not None or "target" not in figure
    ]


class Sheet(NamedTuple):
    """A bench as text. Each cell of its rows is a value and an interval, which may be empty."""

    title: str
    headings: list[str]
    rows: list[list[tuple[str, str]]]
    findings: list[str]
    note: str


def sheet(results: Results) -> Sheet:
    """A bench's table, its findings, and a note on where they come from."""
    columns = columns_of(results)
    extra = _plain_columns(results, columns)
    headings = ["", *(column.heading for column in columns), *extra]
    rows = [
        [
            (row.label, ""),
            *(column.words(column.cells[place]) for column in columns),
            *((texts[place], "") for texts in extra.values()),
        ]
        for place, row in enumerate(results.rows)
    ]
    lines = list(dict.fromkeys([answer(results), *results.findings]))
    if results.kind == "throughput":
        for role, parts in time_shares(results.rows[0]).items():
            listed = ", ".join(f"{part} {share:.0%}" for part, share in parts.items())
            lines += [f"Time of the {role}: {listed}."] if listed else []
    return Sheet(title(results), headings, rows, lines, f"{method(results)}\n{provenance(results)}")


def _plain_columns(results: Results, columns: list[Column]) -> dict[str, list[str]]:
    """The columns that have no intervals, by heading: counts of runs, the baseline, efficiency."""

    def count(is_counted: Callable[[Trial], object]) -> list[int]:
        return [len(list(filter(is_counted, results.trials_of(row.label)))) for row in results.rows]

    counts = {
        "failed": count(lambda trial: trial.error),
        "cut, so unscored": count(lambda trial: trial.figures.get("cut_episodes")),
    }
    counts = {heading: numbers for heading, numbers in counts.items() if any(numbers)}
    for column in columns:
        if column.figure == "steps_to_target":
            heading = "solved" if results.target_return is not None else "got there"
            counts[heading] = [len(cell.runs) - cell.runs.count(None) for cell in column.cells]
    if any(unconfirmed := count(lambda trial: trial.is_unconfirmed)):
        counts["too short to confirm"] = unconfirmed
    texts = {
        heading: [f"{n} of {row.runs}" for n, row in zip(numbers, results.rows, strict=True)]
        for heading, numbers in counts.items()
    }
    if baseline := results.baseline:
        scores = (baseline.scores.get(row.label, baseline.score) for row in results.rows)
        texts[f"score of {baseline.name}"] = ["-" if x is None else _SCORE(x) for x in scores]
    if results.kind == "scaling":
        shares = (efficiency(results, row) for row in results.rows)
        texts["efficiency"] = [_PERCENT(share) if share else "-" for share in shares]
    return texts


def method(results: Results) -> str:
    """Sentences on how the table's figures were computed."""
    centre = "Interquartile means" if results.comparison else "Medians"
    interval = interval_name(min(row.runs for row in results.rows))
    scores = (
        " A final score is under the likeliest actions. Curves, and steps and seconds to a score, "
        "follow training's sampled actions. A target is met by a mean of 100 episodes or more."
    )
    if (objective := results.objective).by_evaluation:
        scores = f" A final score is {objective.where}, under the likeliest actions."
    if results.baseline:
        scores += (
            " A difference from the baseline is a mean. Its 95% interval allows for all settings."
        )
    scored = "final_score" in _COLUMNS[results.kind]
    return f"{centre} over seeds, with their {interval}s.{scores * scored}"
