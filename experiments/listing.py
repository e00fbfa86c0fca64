"""Lists the runs in a folder. It reads only their text files and imports little, to be quick."""

import contextlib
import datetime
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError, suggestion
from ..core.files import read_json, readable
from ..trainer.options.config import Config
from ..trainer.options.files import read_stored_options
from ..trainer.options.texts import flattened, value_text
from ..trainer.progress.objective import Objective
from ..trainer.storage.kinds import RECORDS, kind_of, read_summary
from ..trainer.storage.lock import FolderLock

# The keys of every row. The options that differ follow them.
KEYS = ("run", "kind", "status", "score", "scored_on", "steps", "seconds", "saved", "note", "error")
# Two options have the same names as keys, and get others in a row.
RENAMED = {"steps": "max_steps", "seconds": "max_seconds"}
_SORT_ALIASES = {"time": "seconds", "date": "saved", "name": "run", "return": "score"}
_OPTIONAL = [name for name, field in Config.model_fields.items() if field.default is None]
_DEPTH = 4

Row = dict[str, Any]


class _Returns(msgspec.Struct, kw_only=True):
    mean_return: float | None
    task_return: float | None = None
    mean_length: float | None = None
    info: dict[str, Any] = {}


class _Summary(_Returns, kw_only=True):
    """The fields of a run's or a clone's summary that a listing needs."""

    kind: str
    status: str
    train_seconds: float
    env: str | None = None
    env_steps: int | None = None
    last_eval: _Returns | None = None
    objective: Objective | None = None  # a clone has none


def runs(folder: str | Path = "runs", *, sort: str = "saved") -> list[Row]:
    """A flat dict for each run, bench and search under a folder, with the options that differ.

    They are sorted by the key `sort`: the highest first for the score, and otherwise the lowest.
    """
    folder, sort = Path(folder), str(sort)
    if not folder.is_dir():
        raise InputError(f"There is no folder {readable(folder)}. Name the one with your runs.")
    found = [_read_row(path, kind) for path, kind in _folders(folder, _DEPTH, is_top=True)]
    # A clone has another algorithm's options, which would all differ.
    known = [options for row, options in found if options and row["kind"] == "run"]
    names = dict.fromkeys(name for options in known for name in options)
    differing = [n for n in names if any(own.get(n) != known[0].get(n) for own in known)]
    key = _SORT_ALIASES.get(sort.lower(), sort.lstrip("-").replace("-", "_"))
    if found and key not in (*KEYS, *names):
        hint = suggestion(sort, [*KEYS, *names])
        raise InputError(f"Cannot sort by {sort!r}.{hint} Give an option, or {', '.join(KEYS)}.")
    sign = -1 if key == "score" else 1
    found.sort(key=lambda pair: _sort_key((pair[1] | pair[0]).get(key), sign))
    return [row | {name: options.get(name) for name in differing} for row, options in found]


def _sort_key(value: Any, sign: int) -> tuple[int, float, str]:
    """A key that sorts numbers first, then words, then what is unknown."""
    if isinstance(value, int | float):
        return 0, sign * value, ""
    return 2 if value is None else 1, 0, value_text(value)


def _folders(folder: Path, depth: int, is_top: bool = False) -> Iterator[tuple[Path, str]]:
    """The folders to list, and their kinds. A bench is one row, unless it is the top folder."""
    try:
        with os.scandir(folder) as entries:
            names = {entry.name: entry.is_dir() for entry in entries}
    except OSError:
        yield folder, "run"  # whose row says why it cannot be read
        return
    kind = kind_of(folder)
    # A project may have a config.toml of its own, and a damaged run none.
    signs = names.keys() & {"summary.json", "policy.msgpack", "metrics.jsonl", ".lock"}
    if kind in ("bench", "search"):
        if not is_top:
            yield folder, kind
            return
    elif (kind and signs) or "policy.msgpack" in signs:
        yield folder, "run"
        return
    for name in sorted(names) if depth else ():
        if names[name] and not name.startswith("."):
            yield from _folders(folder / name, depth - 1)


def _read_row(path: Path, kind: str) -> tuple[Row, dict[str, Any]]:
    """A folder's row, with as much as can be read, and its options."""
    row: Row = dict.fromkeys(KEYS) | {"run": readable(path), "kind": kind, "note": ""}
    options: dict[str, Any] = {}
    is_in_use = FolderLock(path, path).in_use()
    with contextlib.suppress(OSError):
        saved = (path / ("summary.json" if kind == "run" else RECORDS[kind])).stat().st_mtime
        row["saved"] = datetime.datetime.fromtimestamp(saved).isoformat(" ", "seconds")
    try:
        if kind != "run":
            return row | _experiment_fields(read_json(path / RECORDS[kind]), is_in_use), {}
        stored = read_stored_options(path / RECORDS["run"])
        row["note"] = str(stored.pop("note", ""))
        unset = {name: None for name in _OPTIONAL if stored.get(name) == "none"}
        options = {RENAMED.get(name, name): x for name, x in flattened(stored | unset).items()}
        summary = read_summary(path, _Summary)
    except (InputError, AttributeError, LookupError, TypeError) as error:
        if is_in_use and not row["saved"]:
            return row | {"status": "starting"}, options
        return row | {"status": "damaged", "error": str(error)}, options
    options["env"] = options.get("env") or summary.env
    return row | _run_fields(summary, is_in_use), options


def _run_fields(summary: _Summary, is_in_use: bool) -> Row:
    score, scored_on = summary.mean_return, "evaluation"
    if objective := summary.objective:
        scored = summary.last_eval if objective.by_evaluation else summary
        score, scored_on = objective.return_of(scored) if scored else None, objective.label
    return {
        "kind": summary.kind,
        "status": "crashed" if summary.status == "running" and not is_in_use else summary.status,
        "score": score,
        "scored_on": scored_on,
        "steps": summary.env_steps,
        "seconds": summary.train_seconds,
    }


def _experiment_fields(record: dict[str, Any], is_in_use: bool) -> Row:
    config: Any = record.get("config") or next(iter(record.get("variants", {}).values()), {})
    is_complete = record.get("check") or len(record["trials"]) >= record.get(
        "planned_runs", math.inf
    )
    status = "running" if is_in_use else "finished" if is_complete else "interrupted"
    return {"status": status, "note": str(config.get("note", ""))}
