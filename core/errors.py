"""The ways a command fails. They live here because every layer raises them."""

import contextlib
import difflib
import sys
from collections.abc import Iterable


class InputError(ValueError):
    """An environment, option or file that cannot work. The command line exits with 2."""


class RunError(RuntimeError):
    """A run that started and could not go on. The command line exits with 1."""


class UnavailableError(InputError):
    """An environment that could not be made. What it depends on may be back later."""


class DivergedError(RunError):
    """A run whose numbers left the finite ones. Its settings are to blame, and nothing outside."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known spelling, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def warn(text: str) -> None:
    """Tell the user something in one line. With nobody left to read it, the work goes on."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
