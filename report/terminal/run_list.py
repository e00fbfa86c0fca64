"""What `runs` prints: a folder's runs as a table of plain text."""

import collections
import unicodedata
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from ...experiments.listing import KEYS, RENAMED, Row
from ...trainer.options.masking import without_credentials
from ...trainer.options.texts import arguments_text, value_text

# If more options than this differ, a row leaves out the values that most runs have.
_FEW_OPTIONS = 6
_HEADINGS = "run", "status", "score", "steps", "time", "saved", "note", "options"


def render(rows: Sequence[Row]) -> str:
    """A line for each run, then the options that most runs share, then any errors."""
    if not rows:
        return "There are no runs here."
    rows = without_credentials(list(rows))
    runs = [row for row in rows if _has_options(row)]
    names = [name for name in rows[0] if name not in KEYS]
    usual: dict[str, str] = {}
    for name in names if len(names) > _FEW_OPTIONS and runs else ():
        [(text, count)] = collections.Counter(value_text(r[name]) for r in runs).most_common(1)
        usual |= {name: text} if 2 * count > len(runs) else {}
    cells = [_HEADINGS, *(list(map(_printable, _cells(row, names, usual))) for row in rows)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    widths = [max(map(cell_len, column)) for column in columns]
    lines = [
        "  ".join(map(set_cell_size, row, widths)).rstrip() for row in zip(*columns, strict=True)
    ]
    if usual:
        lines += ["", _printable(f"Where a run does not say: {_as_typed(usual)}")]
    return "\n".join(lines + [_printable(row["error"]) for row in rows if row["error"]])


def _cells(row: Row, names: Sequence[str], usual: dict[str, str]) -> list[str]:
    score = "" if row["score"] is None else f"{row['score']:.5g}"
    score += f" {row['scored_on']}" if score and row["scored_on"] != "training" else ""
    own = {name: row[name] for name in names if value_text(row[name]) != usual.get(name)}
    return [
        row["run"],
        row["status"] + ("" if row["kind"] == "run" else f" {row['kind']}"),
        score,
        "" if row["steps"] is None else f"{row['steps']:,}",
        "" if row["seconds"] is None else _duration(row["seconds"]),
        (row["saved"] or "")[:16],
        row["note"],
        _as_typed(own) if _has_options(row) else "",
    ]


def _as_typed(options: dict[str, Any]) -> str:
    typed = {key: option for option, key in RENAMED.items()}
    return arguments_text({typed.get(key, key): value for key, value in options.items()})


def _has_options(row: Row) -> bool:
    return bool(row["kind"] == "run" and row["scored_on"])


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:.1f} {unit}"


def _printable(text: str) -> str:
    """A text without control characters, so that a note or a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(" " if unicodedata.category(x) in ("Cc", "Cs") else x for x in text)
