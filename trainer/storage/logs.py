"""Copies of the metrics for TensorBoard and for spreadsheets, made by a thread that reads them."""

import contextlib
import csv
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ..options.config import Config
from .folder import RunFolder

Row = dict[str, Any]
Writer = Callable[[list[Row]], None]
_PAUSE_SECONDS = 5.0


def _flattened(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A metrics row's entries, with nested ones named like info/cost."""
    for name, value in row.items():
        if name == "last_eval":  # null at first, but its columns must be there from the start
            value = value or {"env_steps": None, "mean_return": None}
            value = {key: x for key, x in value.items() if key not in ("player", "conditions")}
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


@contextlib.contextmanager
def _csv_writer(path: Path) -> Iterator[Writer]:
    """Start a CSV file anew, and give a function that appends rows to it."""
    with path.open("w+", newline="", encoding="utf-8") as file:
        names: dict[str, None] = {}

        def write(rows: list[Row]) -> None:
            known = len(names)
            names.update((name, None) for row in rows for name in row)
            table = csv.DictWriter(file, names)
            if len(names) > known:  # a figure of the user's has come, and needs a column
                file.seek(0)
                rows = [*csv.DictReader(file), *rows]
                file.truncate(file.seek(0))
                table.writeheader()
            table.writerows(rows)
            file.flush()

        yield write


@contextlib.contextmanager
def _tensorboard_writer(folder: Path) -> Iterator[Writer]:
    """Start a TensorBoard folder anew, and give a function that appends rows to it."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    began = time.time()
    with (folder / f"events.out.tfevents.{began:.0f}.yimpala").open("wb") as file:
        records = RecordWriter(file)
        records.write(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())

        def write(rows: list[Row]) -> None:
            for row in rows:
                event = Event(wall_time=began + row["train_seconds"], step=row["env_steps"])
                for tag, value in row.items():
                    if isinstance(value, int | float):
                        event.summary.value.add(tag=tag, simple_value=value)
                records.write(event.SerializeToString())
            file.flush()

        yield write


def _next_rows(source: BinaryIO) -> list[Row]:
    """Read up to a megabyte of rows. A line that is still being written stays for the next time."""
    lines = source.readlines(2**20)
    if lines and not lines[-1].endswith(b"\n"):
        source.seek(-len(lines.pop()), os.SEEK_CUR)
    return [dict(_flattened(json.loads(line))) for line in lines if line.strip()]


@contextlib.contextmanager
def mirroring(folder: RunFolder, config: Config, warn: Callable[[str], None]) -> Iterator[None]:
    """Keep the CSV and TensorBoard logs up to date. Each start rewrites them, so none has a gap."""
    logs = [_csv_writer(folder.csv_file)] if config.csv else []
    if config.tensorboard:
        logs.append(_tensorboard_writer(folder.tensorboard_folder))
    if not logs:
        yield
        return
    done = threading.Event()

    def follow() -> None:
        try:
            with contextlib.ExitStack() as stack, folder.metrics_file.open("rb") as source:
                writers, last = list(map(stack.enter_context, logs)), False
                while not last:
                    last = done.wait(_PAUSE_SECONDS)
                    while rows := _next_rows(source):
                        for write in writers:
                            write(rows)
        except (OSError, ValueError) as error:
            warn(f"Warning: the CSV and TensorBoard logs stop here: {error}")

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
