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

# What every row has. The options that differ follow them.
KEYS = ("run", "kind", "status", "score", "scored_on", "steps", "seconds", "saved", "note", "error")
# These options have the names of two of those.
RENAMED = {"steps": "max_steps", "seconds": "max_seconds"}
_SORTS = {"time": "seconds", "date": "saved", "name": "run", "return": "score"}
_OPTIONAL = [name for name, field in Config.model_fields.items() if field.default is None]
_DEPTH = 4

Row = dict[str, Any]


class _Returns(msgspec.Struct, kw_only=True):
    mean_return: float | None
    task_return: float | None = None
    mean_length: float | None = None
    info: dict[str, Any] = {}


class _Summary(_Returns, kw_only=True):
    """What a listing needs of a run's or a clone's."""

    kind: str
    status: str
    train_seconds: float
    env: str | None = None
    env_steps: int | None = None
    last_eval: _Returns | None = None
    objective: Objective | None = None  # a clone has none


def list_runs(folder: Path, sort: str = "saved") -> list[Row]:
    """A row for each run, bench and search. The highest score comes first, or else the lowest."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {readable(folder)}. Name the one with your runs.")
    found = [_row(path, kind) for path, kind in _folders(folder, _DEPTH, asked=True)]
    # A clone has another algorithm's options, which would all differ.
    known = [options for row, options in found if options and row["kind"] == "run"]
    names = dict.fromkeys(name for options in known for name in options)
    differing = [n for n in names if any(own.get(n) != known[0].get(n) for own in known)]
    key = _SORTS.get(sort.lower(), sort.lstrip("-").replace("-", "_"))
    if found and key not in (*KEYS, *names):
        hint = suggestion(sort, [*KEYS, *names])
        raise InputError(f"Cannot sort by {sort!r}.{hint} Give an option, or {', '.join(KEYS)}.")
    sign = -1 if key == "score" else 1
    found.sort(key=lambda pair: _order((pair[1] | pair[0]).get(key), sign))
    return [row | {name: options.get(name) for name in differing} for row, options in found]


def _order(value: Any, sign: int) -> tuple[int, float, str]:
    """Numbers, then words, then what is unknown."""
    if isinstance(value, int | float):
        return 0, sign * value, ""
    return 2 if value is None else 1, 0, value_text(value)


def _folders(folder: Path, depth: int, asked: bool = False) -> Iterator[tuple[Path, str]]:
    """A bench is one row, unless it is what was `asked` about."""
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
        if not asked:
            yield folder, kind
            return
    elif (kind and signs) or "policy.msgpack" in signs:
        yield folder, "run"
        return
    for name in sorted(names) if depth else ():
        if names[name] and not name.startswith("."):
            yield from _folders(folder / name, depth - 1)


def _row(path: Path, kind: str) -> tuple[Row, dict[str, Any]]:
    """All that can be read of it, and its options."""
    row: Row = dict.fromkeys(KEYS) | {"run": readable(path), "kind": kind, "note": ""}
    options: dict[str, Any] = {}
    going = FolderLock(path, path).in_use()
    with contextlib.suppress(OSError):
        saved = (path / ("summary.json" if kind == "run" else RECORDS[kind])).stat().st_mtime
        row["saved"] = datetime.datetime.fromtimestamp(saved).isoformat(" ", "seconds")
    try:
        if kind != "run":
            return row | _experiment(read_json(path / RECORDS[kind]), going), {}
        stored = read_stored_options(path / RECORDS["run"])
        row["note"] = str(stored.pop("note", ""))
        unset = {name: None for name in _OPTIONAL if stored.get(name) == "none"}
        options = {RENAMED.get(name, name): x for name, x in flattened(stored | unset).items()}
        summary = read_summary(path, _Summary)
    except (InputError, AttributeError, LookupError, TypeError) as error:
        if going and not row["saved"]:
            return row | {"status": "starting"}, options
        return row | {"status": "damaged", "error": str(error)}, options
    options["env"] = options.get("env") or summary.env
    return row | _run(summary, going), options


def _run(summary: _Summary, going: bool) -> Row:
    score, scored_on = summary.mean_return, "evaluation"
    if objective := summary.objective:
        scored = summary.last_eval if objective.by_evaluation else summary
        score, scored_on = objective.return_of(scored) if scored else None, objective.label
    return {
        "kind": summary.kind,
        "status": "crashed" if summary.status == "running" and not going else summary.status,
        "score": score,
        "scored_on": scored_on,
        "steps": summary.env_steps,
        "seconds": summary.train_seconds,
    }


def _experiment(record: dict[str, Any], going: bool) -> Row:
    config: Any = record.get("config") or next(iter(record.get("variants", {}).values()), {})
    whole = record.get("check") or len(record["trials"]) >= record.get("planned_runs", math.inf)
    status = "running" if going else "finished" if whole else "interrupted"
    return {"status": status, "note": str(config.get("note", ""))}
