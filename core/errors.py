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
    """An environment that could not be made, perhaps only because its simulator is down."""


class DivergedError(RunError):
    """A run whose numbers became NaN or infinite. Its settings are to blame, nothing outside."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known spelling, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def explained(error: BaseException) -> str:
    """An exception in one line. One with no message, as from `assert`, gets its source line."""
    words = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    if frames and " " not in str(error).strip():
        last = frames[-1]
        words += f", from `{last.line}` in line {last.lineno} of {Path(last.filename).name}"
    notes = getattr(error, "__notes__", ())
    return ". ".join([words.removesuffix("."), *notes]) if notes else words


def traced(error: BaseException) -> str:
    """An exception's traceback as text, with a last line that makes sense alone."""
    text = "".join(traceback.format_exception(error)).rstrip()
    before = text.rpartition("\n")[0]
    is_clear = " " in str(error).strip() or hasattr(error, "__notes__")
    return text if is_clear else f"{before}\n{explained(error)}"


def warn(text: str) -> None:
    """Print one line to stderr. If nobody is left to read it, the work goes on."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
