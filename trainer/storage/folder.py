"""The run folder: the paths of its files, and how to read them. `writer.py` writes them."""

import collections
import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.errors import InputError, suggestion
from ...core.files import (
    json_text,
    load_record,
    read_json,
    write_whole,
)
from ...core.formats import FormatError
from ...policy.migrations import POLICY_FORMAT
from ...policy.parts.model_classes import CNNS
from ...policy.stored import StoredPolicies
from ..options.checking import validate
from ..options.config import Config
from ..options.files import read_stored_options
from ..progress.records import CloneSummary, Row, Summary
from ..progress.scores import Score
from .checkpoint import Checkpoint
from .kinds import RECORDS, read_summary
from .lock import FolderLock
from .metrics import lines, parse
from .migrations import CHECKPOINT_FORMAT
from .trust import check_stored


def write_json(path: Path, value: Any) -> None:
    """Store a value as JSON, for people and programs to read."""
    write_whole(path, json_bytes(value))


def json_bytes(value: Any) -> bytes:
    """A value as the contents of an indented JSON file."""
    return f"{json_text(value, indent=2)}\n".encode()


def read_policy(file: Path) -> StoredPolicies:
    """The policy in one file."""
    return load_record(file, StoredPolicies, POLICY_FORMAT)


class RunFolder:
    """Reads a run's files. Unless the run has the user's `trust`, it may come from anyone.

    So whatever could run code comes only from `config`, `policy` and `checkpoint`, which check it.
    """

    def __init__(self, path: str | Path, trust: bool = False) -> None:
        self.path, self._trust = Path(path), trust
        # Absolute, because an environment or a callback may change the working folder.
        self._root = root = self.path.absolute()
        self.config_file, self.summary_file = root / "config.toml", root / "summary.json"
        self.metrics_file, self._checkpoints = root / "metrics.jsonl", root / "checkpoints"
        self.policy_file, self.best_file = root / "policy.msgpack", root / "best.msgpack"
        self.csv_file, self.tensorboard_folder = root / "metrics.csv", root / "tensorboard"
        self.replay_folder, self.scores_folder = root / "replay", root / "scores"
        self._evaluations_file = root / "evaluations.json"
        self._options_file = self.config_file
        self.lock = FolderLock(root, self.path)

    @property
    def is_run(self) -> bool:
        """Whether a run was ever started here."""
        return self.config_file.is_file()

    def settings(self) -> dict[str, Any]:
        """The run's options, to be shown or compared. The code that they name is not checked."""
        if not self.is_run:
            raise self._not_a_run_error()
        options = read_stored_options(self._options_file)
        try:
            return dict(validate(options))
        except InputError as error:
            raise InputError(f"{self.config_file}: {error}") from None

    def config(self, given: Mapping[str, Any] = {}, unused: Collection[str] = ()) -> Config:
        """The run's config as it is stored, once it is known to run no untrusted code.

        That check skips the options that the caller will replace with `given`, or leaves `unused`.
        """
        stored = self.settings()
        if not self._trust:
            used = {name: value for name, value in stored.items() if name not in unused}
            check_stored(self._options_file, used, given)
        return validate(stored)

    def policy(self, best: bool = False) -> StoredPolicies:
        """The run's last policy, or its best."""
        file = self.best_file if best else self.policy_file
        if not (self.is_run or file.exists()):
            raise self._not_a_run_error()
        if best and not file.exists():
            raise InputError(f"{self.path} has no best policy, only its last one.")
        return self.trusted(read_policy(file))

    def record(self) -> Summary | CloneSummary:
        """The summary.json of a run or of a clone."""
        if not self.is_run:
            raise self._not_a_run_error()
        kinds: Any = Summary | CloneSummary
        try:
            return read_summary(self._root, kinds)  # type: ignore[no-any-return]
        except InputError as error:
            if isinstance(error, FormatError) or not self.checkpoint_files():
                raise
            raise InputError(f"{error} `yimpala resume {self.path}` rewrites it.") from None

    def summary(self) -> Summary:
        """The summary of a trained run, as of its last checkpoint."""
        if isinstance(found := self.record(), CloneSummary):
            raise InputError(f"{self.path} was cloned from a dataset, so it has no training.")
        return found

    def env_name(self) -> str | None:
        """The name of the id, class or function that the run was last trained on, if known."""
        with contextlib.suppress(InputError):
            return self.summary().env
        return None

    def metrics(self, kind: type[Row] = Row) -> Iterator[Row]:
        """The metrics rows one at a time, without a last line that is still being written."""
        return (parse(self.metrics_file, *line, kind) for line in lines(self.metrics_file))

    def evaluations(self) -> list[tuple[Score, float]]:
        """The periodic evaluations in order, each with the training time of its version."""
        summary = self.summary()
        changes = (c.env_steps for c in summary.changes if "eval_env_args" in c.options)
        since = max(changes, default=-1)  # earlier evaluations were on other data
        in_rows = (row.last_eval for row in self.metrics())
        scores = [score for score in in_rows if score and score.env_steps > since]
        with contextlib.suppress(KeyError, ValueError):  # without that file, the rows must do
            scores += msgspec.convert(read_json(self._evaluations_file)["scores"], list[Score])
        # Later entries replace `best_eval`, which a resume may have scored again on other data.
        known = {x.env_steps: x for x in (summary.best_eval, *scores, summary.last_eval) if x}
        steps = sorted(known)
        return list(zip(map(known.__getitem__, steps), self.seconds_at(steps), strict=True))

    def seconds_at(self, steps: list[int]) -> list[float]:
        """The training time after each of these numbers of steps."""
        rows = self.metrics() if steps else ()
        clock = np.array([(0, 0), *((row.env_steps, row.train_seconds) for row in rows)])
        return list(map(float, np.interp(steps, clock[:, 0], clock[:, 1])))

    def last_row(self) -> Row | None:
        """The newest metrics row."""
        last = collections.deque(lines(self.metrics_file), 1)
        return parse(self.metrics_file, *last[0], Row) if last else None

    def unsaved(self) -> str | None:
        """A warning if the run, still going or crashed, has trained beyond its saved policy."""
        with contextlib.suppress(InputError):  # it is only advice
            saved, row = self.summary().env_steps, self.last_row()
            if row and row.env_steps > saved:
                return f"The run's last checkpoint holds {saved:,} of its {row.env_steps:,} steps."
        return None

    def checkpoint(self) -> Checkpoint:
        """The newest checkpoint that is not damaged."""
        return self._newest_checkpoint()[0]

    def _newest_checkpoint(self) -> tuple[Checkpoint, Path, dict[Path, InputError]]:
        """The newest sound checkpoint, its file, and what is wrong with each newer file."""
        damaged: dict[Path, InputError] = {}
        for path in self.checkpoint_files():
            try:
                checkpoint = load_record(path, Checkpoint, CHECKPOINT_FORMAT)
            except FormatError:
                raise
            except InputError as error:
                damaged[path] = error
                continue
            self.trusted(checkpoint.policy)
            return checkpoint, path, damaged
        reasons = "".join(f" {reason}" for reason in damaged.values())
        if self.policy_file.exists():
            reasons += f" A new run can start from its policy: `yimpala train --init {self.path}`."
        raise InputError(f"{self.path} has no checkpoint to resume from.{reasons}")

    def trusted(self, policy: StoredPolicies) -> StoredPolicies:
        """Return the policy, or raise if it would import a model that config.toml does not name.

        An import runs code, so it must be named where people can read it.
        """
        for name in policy.models:
            if name not in CNNS and name != (model := self.settings()["model"]):
                raise InputError(
                    f"The policy in {self.path} would import {name}, but its config.toml names "
                    f"the model {model}. If you trust that code, put it there as `model`."
                )
        return policy

    def checkpoint_file(self, version: int) -> Path:
        """The path of a version's checkpoint."""
        return self._checkpoints / f"{version:012}.msgpack"

    def checkpoint_files(self) -> list[Path]:
        """The paths of the run's checkpoints, newest first."""
        return sorted(self._checkpoints.glob("[0-9]*.msgpack"), reverse=True)

    def _not_a_run_error(self) -> InputError:
        """The error for a path that holds no run, with a guess at what the user meant."""
        reason = "it has no config.toml."
        if not self._root.exists():
            names = (file.parent.name for file in self._root.parent.glob("*/config.toml"))
            reason = f"it does not exist.{suggestion(self.path.name, names)}"
        elif (self._root / RECORDS["search"]).exists():
            reason = f"it holds a search. Train its winner with --config {self.path / 'best.toml'}."
        elif any(self._root.glob("*/config.toml")):
            reason += " The folders in it are runs: name those."
        with contextlib.suppress(InputError, KeyError, TypeError):
            best = self.path / read_json(self._root / RECORDS["bench"])["best_run"]
            reason = f"it holds a comparison, whose best run is {best}."
        return InputError(f"{self.path} is not a run folder: {reason}")
