"""The run folder: its paths, its readers and its writers."""

import collections
import contextlib
import functools
import itertools
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.errors import InputError, suggestion
from ...core.files import (
    check_regular,
    json_text,
    load_record,
    read_json,
    record_bytes,
    sync_folder,
    write_whole,
    writing,
)
from ...core.formats import FormatError
from ...policy.migrations import POLICY_FORMAT
from ...policy.parts.model_classes import CNNS
from ...policy.stored import StoredPolicies
from ..options.checking import validate
from ..options.config import Config
from ..options.files import read_stored_options, to_toml
from ..progress.best import challenger
from ..progress.records import CloneSummary, Row, Summary
from ..progress.scores import Score
from .checkpoint import Checkpoint
from .kinds import RECORDS, read_summary
from .links import check_links, leads_out
from .lock import FolderLock
from .metrics import lines, parse
from .migrations import CHECKPOINT_FORMAT
from .trust import check_calls, check_stored

_WAITING_CONFIGS = f"config-{'[0-9]' * 12}.toml"
# Any other file is replaced as a whole, which replaces a link and leaves its target alone.
_WRITTEN_IN_PLACE = (
    "metrics.jsonl",
    "metrics.csv",
    "tensorboard",
    "checkpoints",
    "replay",
    "replay/*",
)


def claim(out: str | Path | None, name: str) -> Path:
    """Make a folder to write to: `out`, which must be new or empty, or a new one under runs/."""
    path = Path(out) if out is not None else Path("runs")
    try:
        path.mkdir(parents=True, exist_ok=True)
        if out is None:
            stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)}-{time.strftime('%Y%m%d-%H%M%S')}"
            for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
                with contextlib.suppress(FileExistsError):
                    (path / f"{stem}{suffix}").mkdir()
                    return path / f"{stem}{suffix}"
        occupied = any(file.name != ".lock" for file in path.iterdir())
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None
    if occupied:
        other = _other_remedy(RunFolder(path))
        raise InputError(f"{path} already exists and is not empty. Choose another --out{other}.")
    return path


def _set_damaged_aside(file: Path) -> None:
    with writing(file):
        file.rename(file.with_suffix(".damaged"))


def _other_remedy(taken: "RunFolder") -> str:
    with contextlib.suppress(InputError):
        summary = taken.summary()
        if summary.status == "failed" and not summary.env_steps:
            return ", or delete this one, whose run failed before its first update"
    return f", or go on with `yimpala resume {taken.path}`" if taken.is_run else ""


def write_json(path: Path, value: Any) -> None:
    """Store a value for people and programs to read."""
    write_whole(path, _json(value))


def _json(value: Any) -> bytes:
    return f"{json_text(value, indent=2)}\n".encode()


def read_policy(file: Path) -> StoredPolicies:
    """The policy in one file."""
    return load_record(file, StoredPolicies, POLICY_FORMAT)


class RunFolder:
    """The one way to a run's files. Unless the run has the user's `trust`, it may come from anyone.

    So what could run code comes only from `config`, `policy` and `checkpoint_to_resume`, which
    check it, and training writes only inside `locked`, which checks the links.
    """

    def __init__(self, path: str | Path, trust: bool = False) -> None:
        self.path, self._trust = Path(path), trust
        self._deferred: list[Callable[[], object]] = []  # until the next save
        self._saved_config: Config | None = None
        # Absolute, because an environment or a callback may change the working folder.
        self._root = root = self.path.absolute()
        self.config_file, self.summary_file = root / "config.toml", root / "summary.json"
        self.metrics_file, self._checkpoints = root / "metrics.jsonl", root / "checkpoints"
        self.policy_file, self.best_file = root / "policy.msgpack", root / "best.msgpack"
        self.csv_file, self.tensorboard_folder = root / "metrics.csv", root / "tensorboard"
        self.replay_folder, self.scores_folder = root / "replay", root / "scores"
        self._unchecked_file = root / "unchecked.msgpack"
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
            raise self._no_run()
        options = read_stored_options(self._options_file)
        try:
            return dict(validate(options))
        except InputError as error:
            raise InputError(f"{self.config_file}: {error}") from None

    def take_waiting_config(self, notify: Callable[[str], None]) -> None:
        """For a resume: read the newest checkpoint's options, if a kill has left them waiting."""
        if waiting := self._committed_config():
            self._options_file = waiting
            notify(f"The last checkpoint's options are in {waiting.name}, so those are taken.")

    def config(self, given: Mapping[str, Any] = {}, unused: Collection[str] = ()) -> Config:
        """The run's config, to be acted on. What is `given` anew or `unused` needs no trust."""
        stored = self.settings()
        if not self._trust:
            used = {name: value for name, value in stored.items() if name not in unused}
            check_stored(self._options_file, used, given)
        return validate(stored)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for training."""
        for file in (self.metrics_file, self.csv_file):
            check_regular(file)
        if not self._trust:
            check_links(self._root, _WRITTEN_IN_PLACE, self._is_own)
        with self.lock:
            yield

    def policy(self, best: bool = False) -> StoredPolicies:
        """The last policy, or the best."""
        file = self.best_file if best else self.policy_file
        if not (self.is_run or file.exists()):
            raise self._no_run()
        if best and not file.exists():
            raise InputError(f"{self.path} has no best policy, only its last one.")
        return self.trusted(read_policy(file))

    def record(self) -> Summary | CloneSummary:
        """What its summary.json holds."""
        if not self.is_run:
            raise self._no_run()
        kinds: Any = Summary | CloneSummary
        try:
            return read_summary(self._root, kinds)  # type: ignore[no-any-return]
        except InputError as error:
            if isinstance(error, FormatError) or not self.checkpoint_files():
                raise
            raise InputError(f"{error} `yimpala resume {self.path}` rewrites it.") from None

    def summary(self) -> Summary:
        """The run as of its last checkpoint."""
        if isinstance(found := self.record(), CloneSummary):
            raise InputError(f"{self.path} was cloned from a dataset, so it has no training.")
        return found

    def env_name(self) -> str | None:
        """That of the id, the class or the function that it was last trained on, if known."""
        with contextlib.suppress(InputError):
            return self.summary().env
        return None

    def metrics(self, kind: type[Row] = Row) -> Iterator[Row]:
        """The metrics rows one at a time, without a last line that is still being written."""
        return (parse(self.metrics_file, *line, kind) for line in lines(self.metrics_file))

    def evaluations(self) -> list[tuple[Score, float]]:
        """The periodic ones in order, each with the training time at which its version was made."""
        summary = self.summary()
        moved = (c.env_steps for c in summary.changes if "eval_env_args" in c.options)
        since = max(moved, default=-1)  # those up to there were on other data
        in_rows = (row.last_eval for row in self.metrics())
        scores = [score for score in in_rows if score and score.env_steps > since]
        with contextlib.suppress(KeyError, ValueError):  # an earlier release's run has only rows
            scores += msgspec.convert(read_json(self._evaluations_file)["scores"], list[Score])
        # The best comes first, since a resume may have scored it again on other data.
        known = {x.env_steps: x for x in (summary.best_eval, *scores, summary.last_eval) if x}
        steps = sorted(known)
        return list(zip(map(known.__getitem__, steps), self.seconds_at(steps), strict=True))

    def seconds_at(self, steps: list[int]) -> list[float]:
        """The training time after each of these numbers of steps."""
        rows = self.metrics() if steps else ()
        clock = np.array([(0, 0), *((row.env_steps, row.train_seconds) for row in rows)])
        return list(map(float, np.interp(steps, clock[:, 0], clock[:, 1])))

    def score_files(self) -> list[Path]:
        """What `eval` has stored. 0.3.0 kept its files in baselines/."""
        folders = self._root / "baselines", self.scores_folder
        return [file for folder in folders for file in sorted(folder.glob("*.json"))]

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

    def write(self, file: Path, data: bytes) -> None:
        """Replace one of its files, while the lock holds."""
        self.lock.check()
        write_whole(file, data, self.lock.check)

    def save(self, checkpoint: Checkpoint, config: Config, summary: Summary) -> None:
        """Write a checkpoint and the files that follow from it, then thin out older ones.

        A changed config waits under the checkpoint's version, and counts once that checkpoint is
        there. So a kill leaves either both or neither.
        """
        self.lock.check()
        self._settle_config()
        while self._deferred:
            self._deferred[0]()
            del self._deferred[0]
        with writing(self._checkpoints):
            self._checkpoints.mkdir(exist_ok=True)
        file, policy = self.checkpoint_file(checkpoint.learner.version), checkpoint.policy
        if config != self._saved_config:
            waiting = self._root / f"config-{file.stem}.toml" if self.is_run else self.config_file
            self.write(waiting, to_toml(config))
        self.write(file, record_bytes(checkpoint, CHECKPOINT_FORMAT))
        self._settle_config()
        self._saved_config = config
        self.write(self.policy_file, record_bytes(policy, POLICY_FORMAT))
        self.write(self.best_file, record_bytes(checkpoint.best_policy(), POLICY_FORMAT))
        if summary.best.unchecked is not None and (earlier := challenger(checkpoint.counters)):
            unchecked = policy.with_weights(earlier.weights)
            self.write(self._unchecked_file, record_bytes(unchecked, POLICY_FORMAT))
        else:
            self._unchecked_file.unlink(missing_ok=True)
        if history := checkpoint.counters.evaluations.history:
            self.write(self._evaluations_file, _json({"scores": history}))
        else:
            self._evaluations_file.unlink(missing_ok=True)
        self.write(self.summary_file, _json(summary))
        sync_folder(self._checkpoints)  # before an old one goes
        with writing(self._checkpoints):
            for old in self.checkpoint_files()[config.keep_checkpoints :]:
                self.lock.check()
                old.unlink()

    def set_best_aside(self, checkpoint: Checkpoint) -> Path:
        """Have the next save keep a checkpoint's best policy under a name of its own."""
        file = self._root / f"best-until-{checkpoint.learner.env_steps}.msgpack"
        if not file.exists():  # or nothing has been trained since, and that file has the best
            data = record_bytes(checkpoint.best_policy(), POLICY_FORMAT)
            self._deferred.append(functools.partial(self.write, file, data))
        return file

    def checkpoint_to_resume(self, warn: Callable[[str], None]) -> Checkpoint:
        """The newest sound checkpoint, whose calls are about to be made again."""
        checkpoint = self.checkpoint(warn)
        if not self._trust:
            check_calls(self.path, checkpoint.counters.requests.calls)
        return checkpoint

    def checkpoint(self, warn: Callable[[str], None] | None = None) -> Checkpoint:
        """The newest sound checkpoint. Given `warn`, the next save sets damaged ones aside."""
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
            if warn:
                for bad, reason in damaged.items():
                    warn(f"Warning: {reason} Falling back to {path.name}.")
                    self._deferred.append(functools.partial(_set_damaged_aside, bad))
            return checkpoint
        reasons = "".join(f" {reason}" for reason in damaged.values())
        if self.policy_file.exists():
            reasons += f" A new run can start from its policy: `yimpala train --init {self.path}`."
        raise InputError(f"{self.path} has no checkpoint to resume from.{reasons}")

    def clear(self) -> None:
        """Remove the files of a run that was refused before its first update."""
        self.lock.check()
        for folder in (self._checkpoints, self.tensorboard_folder, self.replay_folder):
            shutil.rmtree(folder, ignore_errors=True)
        files = (self.config_file, self.summary_file, self.metrics_file, self.policy_file)
        for file in (*files, self.best_file, self.csv_file, self._root / ".lock"):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._root.rmdir()

    def trusted(self, policy: StoredPolicies) -> StoredPolicies:
        """A model's class is imported, which runs code. So it must be named where people read."""
        for name in policy.models:
            if name not in CNNS and name != (model := self.settings()["model"]):
                raise InputError(
                    f"The policy in {self.path} would import {name}, but its config.toml names "
                    f"the model {model}. If you trust that code, put it there as `model`."
                )
        return policy

    def checkpoint_file(self, version: int) -> Path:
        """Where a version's checkpoint goes."""
        return self._checkpoints / f"{version:012}.msgpack"

    def checkpoint_files(self) -> list[Path]:
        """The newest first."""
        return sorted(self._checkpoints.glob("[0-9]*.msgpack"), reverse=True)

    def _committed_config(self) -> Path | None:
        """A config that waits for a checkpoint which is there already. See `save`."""
        waiting = sorted(self._root.glob(_WAITING_CONFIGS), reverse=True)
        names = ((file, f"{file.stem.removeprefix('config-')}.msgpack") for file in waiting)
        return next(
            (x for x, name in names if x.is_file() and (self._checkpoints / name).exists()), None
        )

    def _settle_config(self) -> None:
        with writing(self.config_file):
            if committed := self._committed_config():
                committed.replace(self.config_file)
            self._options_file = self.config_file
            for file in self._root.glob(_WAITING_CONFIGS):
                file.unlink()

    def _is_own(self, link: Path) -> bool:
        """Whether a linked folder holds this run's files, as after a move to a larger disk.

        A stranger could not show that of a folder of the user's.
        """
        with contextlib.suppress(InputError):
            if link == self.replay_folder:
                listed = self.checkpoint().replay
                is_within = not leads_out(self._root, self._checkpoints) or self._is_own(
                    self._checkpoints
                )
                return is_within and any((link / f"{x.name}.msgpack").is_file() for x in listed)
            if link == self._checkpoints and not leads_out(self._root, self.policy_file):
                version = (weights := self.policy().weights).version
                saved = load_record(self.checkpoint_file(version), Checkpoint, CHECKPOINT_FORMAT)
                return saved.policy.weights.sha256() == weights.sha256()
        return False

    def _no_run(self) -> InputError:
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
