"""Makes the manual's tables. With no names, it runs those that are of another version.

A table's command and results are in results/NAME.json, and docs/benchmarks.md shows it between
`<!-- table: NAME -->` and `<!-- end -->`. Each is saved as it is done, so a second call goes on
where the first stopped. Timed commands run one at a time.

All of them need root, all extras, and
`pip install minigrid mpe2 open-spiel pygame-ce stable-baselines3 popgym or-gym-inventory
gym-anytrading`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
from common import ROOT, ROWS_FILE, SOURCE, Figure, machine_name, source_commit

from yimpala.trainer.diagnostics.machine import cores

RESULTS = {file.stem: file for file in sorted(ROOT.glob("benchmarks/results/*.json"))}
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
PAGE = ROOT / "docs/benchmarks.md"
_ORIGINS = re.compile(r"(?<=<!-- origins -->\n).*?(?=<!-- end -->)", re.DOTALL)
_BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?<!-- end -->", re.DOTALL)


def stored(name: str) -> dict[str, Any]:
    return json.loads(RESULTS[name].read_text())


def save(name: str, table: dict[str, Any]) -> None:
    """With a line for each row."""
    about = "".join(f'  "{k}": {json.dumps(x)},\n' for k, x in table.items() if k != "rows")
    rows = ",\n".join(f"    {json.dumps(row, ensure_ascii=False)}" for row in table["rows"])
    RESULTS[name].write_text(f'{{\n{about}  "rows": [\n{rows}\n  ]\n}}\n')


def measure(name: str) -> bool:
    """Run a table's command, and store its rows. Returns whether that worked."""
    table = stored(name) | {
        "version": VERSION,
        "commit": source_commit(),
        "machine": machine_name(),
    }
    with tempfile.NamedTemporaryFile("r") as rows:
        words = [sys.executable, *shlex.split(table["command"])[1:]]
        if subprocess.run(words, cwd=ROOT, env=os.environ | {ROWS_FILE: rows.name}).returncode:
            click.echo(f"Failed: {table['command']}")
            return False
        save(name, table | {"rows": list(map(json.loads, rows))})
    return True


def markdown(name: str) -> str:
    table = stored(name)
    heading, *rows = (
        " | ".join(cell if isinstance(cell, str) else str(Figure(**cell)) for cell in row)
        for row in table["rows"]
    )
    lines = [
        f"| {heading} |",
        "|---" * len(table["rows"][0]) + "|",
        *(f"| {row} |" for row in rows),
    ]
    return "\n".join(["", *lines, "", f"`{table['command']}`", "", ""])


def origins() -> str:
    """Which tables were made on which machine, and at which commit."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in RESULTS:
        groups.setdefault((stored(name)["machine"], stored(name)["commit"]), []).append(name)
    rows = (f"| {cpu} | `{at}` | {', '.join(x)} |" for (cpu, at), x in sorted(groups.items()))
    return "\n".join(["", "| Machine | Commit | Results |", "|---|---|---|", *rows, "", ""])


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(RESULTS)))
@click.option("--render", is_flag=True, help="Run nothing: only write the page from the results.")
@click.option("--check", is_flag=True, help="Only fail if the page differs from the results.")
def main(names: tuple[str, ...], render: bool, check: bool) -> None:
    worked = []
    if not (render or check):
        if subprocess.check_output(["git", "status", "--porcelain", *SOURCE], cwd=ROOT):
            raise click.ClickException("Commit the code first: each table names its commit.")
        wanted = names or [name for name in RESULTS if stored(name)["version"] != VERSION]
        worked = [measure(name) for name in wanted if stored(name)["timed"]]
        with ThreadPoolExecutor(cores() + 1) as pool:  # start-ups leave gaps to fill
            worked += pool.map(measure, (name for name in wanted if not stored(name)["timed"]))
    old = PAGE.read_text()
    new = _BLOCK.sub(lambda found: f"{found[1]}{markdown(found[2])}<!-- end -->", old)
    if (new := _ORIGINS.sub(origins(), new)) != old:
        if check:
            raise click.ClickException(f"{PAGE.name} differs from the results. Run with --render.")
        PAGE.write_text(new)
    sys.exit(not all(worked))


if __name__ == "__main__":
    main()
