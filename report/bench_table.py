"""A benchmark's results as a table."""

from collections.abc import Callable
from typing import NamedTuple

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from ..trainer.display import brief
from ..trainer.experiments.estimates import MIN_SEEDS
from ..trainer.experiments.findings import efficiency
from ..trainer.experiments.results import Results, Row

_Style = Callable[[float], str]
_PERCENT, _FIXED, _SCORE = "{:.0%}".format, "{:.2f}".format, "{:.1f}".format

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
}


def title(results: Results) -> str:
    """What was measured."""
    simulated = f"; simulated: {results.simulated}" if results.simulated else ""
    done, planned = len(results.trials), results.planned_runs
    partial = f"; only {done} of {planned} runs finished" if done < planned else ""
    return f"{results.env} ({results.stepped}){simulated}{partial}"


def provenance(results: Results) -> str:
    """The command, the hardware and the versions."""
    machine = results.machine
    versions = ", ".join(map(" ".join, machine["versions"].items()))
    return f"{results.command}\n{machine['cpu']}, {machine['cores']} cores; {versions}"


def interval_name(results: Results) -> str:
    """What the intervals can honestly be called."""
    enough = min(row.runs for row in results.rows) >= MIN_SEEDS
    return "95% bootstrap interval" if enough else "rough range"


def time_shares(row: Row) -> dict[str, dict[str, float]]:
    """For each role, the parts that took any of its time."""
    shares: dict[str, dict[str, float]] = {"actors": {}, "learner": {}}
    for name, estimate in row.figures.items():
        role, _, part = name.partition("_")
        if role in shares and estimate.median:
            shares[role][part] = estimate.median
    return shares


class Sheet(NamedTuple):
    """A benchmark in words and cells. A cell is a value and its interval, if it has one."""

    title: str
    headings: list[str]
    rows: list[list[tuple[str, str]]]
    findings: list[str]
    note: str


def _cell(row: Row, figure: str, style: _Style) -> tuple[str, str]:
    estimate, absent = row.figures[figure], "never" if figure.endswith("target") else "-"
    median, low, high = (
        absent if value is None else style(value)
        for value in (estimate.median, estimate.low, estimate.high)
    )
    return median, f"{low} to {high}" if row.runs > 1 else ""


def sheet(results: Results) -> Sheet:
    """The table, the findings, and where they come from."""
    targeted = results.target_return is not None
    columns = {k: v for k, v in _COLUMNS[results.kind].items() if targeted or "target" not in k}
    extra: dict[str, Callable[[Row], str]] = {}
    if results.kind == "modes" and targeted:
        extra["solved"] = lambda row: f"{row.solved} of {row.runs}"
    if results.kind == "scaling":
        extra["efficiency"] = lambda row: _PERCENT(e) if (e := efficiency(results, row)) else "-"

    headings, rows = ["", *extra, *(name for name, _ in columns.values())], []
    for row in results.rows:
        cells = (_cell(row, figure, style) for figure, (_, style) in columns.items())
        rows.append([(row.label, ""), *((cell(row), "") for cell in extra.values()), *cells])
    lines = list(results.findings)
    if results.kind == "throughput":
        for role, parts in time_shares(results.rows[0]).items():
            shares = ", ".join(f"{part} {share:.0%}" for part, share in parts.items())
            lines.insert(-len(results.findings), f"Time of the {role}: {shares}.")
    note = f"Medians over seeds, above their {interval_name(results)}s.\n{provenance(results)}"
    return Sheet(title(results), headings, rows, lines, note)


def render(results: Results) -> Group:
    """The sheet for the terminal."""
    name, headings, rows, findings, note = sheet(results)
    table = Table(*headings, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text.assemble(value, (span and f"\n{span}", "dim")) for value, span in row))
    return Group(Text(name, "bold"), table, *map(Text, findings), Text(f"\n{note}", "dim"))
