"""What every command does alike: exit statuses, error messages, signals and `--json`."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import click

from .core.errors import RunError, warn
from .core.files import json_text
from .core.processes import watchdog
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
    work: Callable[[Signals], Any],
    as_json: bool,
    show: Callable[[Any], None] = lambda _: None,
) -> None:
    """Do a command's `work`, `show` its result or print it as JSON, and exit with its status."""
    result = None
    status, watchdog.on_stuck = 0, _exit_when_stuck
    # Even with no run to save, an orderly exit closes environments and removes unfinished files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with _stdout_to_stderr():
        try:
            result = work(Signals(_exit_at_once))
        except Interrupted as stop:
            result, status = stop.summary, 128 + stop.number
    try:
        if result is not None and as_json:
            click.echo(json_text(result))
        elif result is not None:
            show(result)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        if not isinstance(error, BrokenPipeError):
            raise RunError(f"Cannot print the result: {error.strerror}.") from None
        status = status or 128 + signal.SIGPIPE
    sys.exit(status)


def _exit_when_stuck(reason: str) -> NoReturn:
    warn(f"Error: {reason}")
    os._exit(1)


def open_closed_streams() -> None:
    """Reopen any closed standard stream, or the next file to be opened would take its place.

    A closed stdout then leads to stderr, and the others lead nowhere.
    """
    for number, name in ((0, "stdin"), (2, "stderr"), (1, "stdout")):
        if getattr(sys, name) is None:
            os.dup2(2 if number == 1 else os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115


def perform_and_save(file: Path, work: Callable[[], object]) -> None:
    """Do the `work` of a command whose result is a file, and say that it is saved."""

    def done(_: Signals) -> dict[str, Any]:
        work()
        return {}

    perform(done, as_json=False, show=lambda _: click.echo(f"Saved {click.format_filename(file)}"))


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send stdout to stderr, so that nothing an environment or a child prints joins the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
