"""The part of a `Display` that needs rich. A quiet run with nothing to say never imports it."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text


class SafeConsole(Console):
    """Stderr, which falls silent when it cannot be written. Rich's own would end the program."""

    def __init__(self, on_closed: Callable[[], None]) -> None:
        super().__init__(stderr=True, markup=False, highlight=False, emoji=False)
        self._on_closed = on_closed
        self._panel: Live | None = None

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError as error:
            if error.errno == errno.EIO:  # the terminal is gone for good, unlike a full disk
                self._silence()

    def print_table(self, lines: Mapping[str, str]) -> None:
        """Print each figure beside its name."""
        self.print(_table(lines))

    @contextlib.contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[..., None]]:
        """Show a progress bar, and yield a function that moves it one step on."""
        with Progress(console=self, transient=True) as bars:
            task = bars.add_task(title, total=total)
            yield lambda *_: bars.advance(task)

    def draw_panel(self, lines: Mapping[str, str], done: float | None) -> None:
        """Show figures and a bar, in place of those that were shown before."""
        if self._panel is None:
            self._panel = Live(
                console=self, auto_refresh=False, transient=True, redirect_stdout=False
            )
        bar = ProgressBar(None if done is None else 1, done or 0, width=56)
        with contextlib.suppress(OSError):
            self._panel.start()
            self._panel.update(Group(_table(lines), bar), refresh=True)

    def close_panel(self) -> None:
        """Take any panel down."""
        if self._panel:
            with contextlib.suppress(OSError):
                self._panel.stop()
            self._panel = None

    def on_broken_pipe(self) -> None:
        self._silence()
        self._on_closed()

    def _silence(self) -> None:
        self.quiet = True
        with contextlib.suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


def _table(lines: Mapping[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    for name, figure in lines.items():
        table.add_row(Text(f"  {name}", "dim"), Text(figure))
    return table
