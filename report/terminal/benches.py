"""What `bench` and `tune` print."""

from pathlib import Path

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from ...core.files import readable
from ...experiments.analysis.results import Results
from ..content.bench_table import sheet


def render(results: Results, folder: Path | None) -> Group:
    """A bench's table and findings. The answer to its question comes last."""
    title, headings, rows, (answer, *findings), note = sheet(results)
    table = Table(*(Column(Text(x), overflow="fold") for x in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text.assemble(value, (span and f"\n{span}", "dim")) for value, span in row))
    if results.best_run:
        best_run = readable(Path(folder or "", results.best_run))
        findings.append(f"The leader's best run is {best_run}")
    ending = Text(f"\n{note}", "dim"), Text(f"\n{answer}", "bold")
    return Group(Text(title, "bold"), table, *map(Text, findings), *ending)
