"""Remakes the manual's tables that are older than the code. Name words to make only some.

A table stands between `<!-- COMMAND -->` and `<!-- end -->`, and is what that command prints.
Each is saved as it is done, so a second call goes on where the first stopped. Commands run one at
a time, except those marked `untimed:`, whose figures are scores and counts.

It needs root, all extras, and `pip install minigrid popgym stable-baselines3`.
"""

import re
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click
from common import ROOT, SOURCE, machine_name, source_commit

from yimpala.trainer.diagnostics.machine import cores

_BLOCK = re.compile(r"<!-- (untimed: |)(python benchmarks/.*?) -->\n(.*?)<!-- end -->", re.DOTALL)
_writing = threading.Lock()


class Table(NamedTuple):
    page: Path
    untimed: str
    command: str


def remake(table: Table) -> bool:
    """Run the command, and put its tables in the page. Returns whether that worked."""
    page, untimed, command = table
    words, began = [sys.executable, *shlex.split(command)[1:]], time.monotonic()
    caption = f"From `{command}`, on {machine_name()}, at commit `{source_commit()}`.\n"
    done = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode or not (found := re.findall(r"(?:^\|.*\n)+", done.stdout, re.MULTILINE)):
        click.echo(f"Failed: {command}\n{done.stdout}")
        return False
    block = f"<!-- {untimed}{command} -->\n\n" + "\n".join([*found, caption]) + "\n<!-- end -->"
    with _writing:
        text = _BLOCK.sub(lambda old: block if old[2] == command else old[0], page.read_text())
        page.write_text(text)
    click.echo(f"Made in {time.monotonic() - began:.0f} s: {command}")
    return True


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option("--list", "only_list", is_flag=True, help="Only name those that are out of date.")
def main(words: tuple[str, ...], only_list: bool) -> None:
    if subprocess.check_output(["git", "status", "--porcelain", *SOURCE], cwd=ROOT):
        raise click.ClickException("Commit the code first: each table names its commit.")
    commit = source_commit()
    stale = [
        Table(page, untimed, command)
        for page in sorted(ROOT.glob("docs/*.md"))
        for untimed, command, text in _BLOCK.findall(page.read_text())
        if f"`{commit}`" not in text and (not words or any(w in command for w in words))
    ]
    for table in stale:
        click.echo(f"{table.page.name}: {table.command}")
    if not only_list:
        worked = [remake(table) for table in stale if not table.untimed]
        with ThreadPoolExecutor(cores() + 1) as pool:  # start-ups leave gaps to fill
            worked += pool.map(remake, (table for table in stale if table.untimed))
        sys.exit(not all(worked))


if __name__ == "__main__":
    main()
