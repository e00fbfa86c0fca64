"""The ways a command fails. They live here because every layer raises them."""

import contextlib
import difflib
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path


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


def explained(error: BaseException) -> str:
    """An exception in a line. One that says nothing, as a bare `assert` does, gets its source."""
    words = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    if frames and " " not in str(error).strip():
        last = frames[-1]
        words += f", from `{last.line}` in line {last.lineno} of {Path(last.filename).name}"
    return ". ".join([words.removesuffix("."), *notes]) if (notes := _notes(error)) else words


def _notes(error: BaseException) -> list[str]:
    return list(getattr(error, "__notes__", ()))


def traced(error: BaseException) -> str:
    """An exception's traceback, whose last line can stand alone."""
    text = "".join(traceback.format_exception(error)).rstrip()
    before = text.rpartition("\n")[0]
    return text if " " in str(error).strip() or _notes(error) else f"{before}\n{explained(error)}"


def warn(text: str) -> None:
    """Tell the user something in one line. With nobody left to read it, the work goes on."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
