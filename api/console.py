"""What every command does alike: exit statuses, error messages, signals and `--json`."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import click

from .core.errors import InputError, RunError
from .trainer.supervision.signals import Interrupted, Signals

json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object to stdout, and nothing else."
)
quiet_flag = click.option("--quiet", is_flag=True, help="Show no progress, only warnings.")


def _exit_at_once(number: int) -> NoReturn:
    if sys.stderr.isatty():
        os.write(2, b"\x1b[?25h\n")  # the live panel hid the cursor
    os._exit(128 + number)


def perform(
    work: Callable[[Signals], dict[str, Any]],
    as_json: bool,
    show: Callable[[dict[str, Any]], None] = lambda _: None,
) -> None:
    """Do a command's work, print its result, and exit with the status that fits."""
    result: dict[str, Any] | None = None
    status = 0
    with _stdout_to_stderr():
        try:
            result = work(Signals(_exit_at_once))
        except (InputError, RunError) as error:
            click.echo(f"Error: {error}", err=True)
            status = 2 if isinstance(error, InputError) else 1
        except Interrupted as stop:
            result, status = stop.summary, 128 + stop.number
    if result is not None and as_json:
        click.echo(json.dumps(result))
    elif result is not None:
        show(result)
    sys.exit(status)


def write(file: Path, work: Callable[[], object]) -> None:
    """Perform a command whose result is a file."""

    def done(_: Signals) -> dict[str, Any]:
        work()
        return {}

    perform(done, False, lambda _: click.echo(f"Saved {click.format_filename(file)}"))


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever an environment prints, from Python, C or a child, stays out of our result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
