"""Remakes the manual's tables that are older than the code. Name words to make only some.

A table stands between `<!-- COMMAND -->` and `<!-- end -->`, and is what that command prints.
Each is saved as it is done, so a second call goes on where the first stopped.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
from common import ROOT, SOURCE, machine_name, source_commit

_BLOCK = re.compile(r"<!-- (python benchmarks/.*?) -->\n(.*?)<!-- end -->", re.DOTALL)


def remake(page: Path, command: str, commit: str) -> None:
    """Run the command, and put its tables in the page."""
    words = [sys.executable, *shlex.split(command)[1:]]
    printed = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    if not (tables := re.findall(r"(?:^\|.*\n)+", printed, re.MULTILINE)):
        raise click.ClickException(f"{command} printed no table.")
    caption = f"From `{command}`, on {machine_name()}, at commit `{commit}`.\n"
    block = f"<!-- {command} -->\n\n" + "\n".join([*tables, caption]) + "\n<!-- end -->"
    page.write_text(
        _BLOCK.sub(lambda old: block if old[1] == command else old[0], page.read_text())
    )


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option("--list", "only_list", is_flag=True, help="Only name those that are out of date.")
def main(words: tuple[str, ...], only_list: bool) -> None:
    if subprocess.check_output(["git", "status", "--porcelain", *SOURCE], cwd=ROOT):
        raise click.ClickException("Commit the code first: each table names its commit.")
    commit = source_commit()
    for page in sorted(ROOT.glob("docs/*.md")):
        for command, table in _BLOCK.findall(page.read_text()):
            if f"`{commit}`" not in table and (not words or any(w in command for w in words)):
                click.echo(f"{page.name}: {command}")
                if not only_list:
                    remake(page, command, commit)


if __name__ == "__main__":
    main()
