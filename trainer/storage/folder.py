"""The run folder: its files, who may write them, and its checkpoints."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import InputError
from ...core.files import load_record, save_record, write_whole, writing
from ...core.formats import FormatError
from ...learner.learner import LearnerState
from ...policy.policy import StoredPolicy
from ..config.options import Config, read_options, validate
from .migrations import CHECKPOINT_FORMAT, POLICY_FORMAT, SUMMARY_FORMAT
from .progress import Counters


class Checkpoint(msgspec.Struct, frozen=True):
    """All that a resume needs beside the config."""

    learner: LearnerState
    counters: Counters
    policy: StoredPolicy
    metrics_bytes: int  # how much of the metrics file it accounts for

    def __post_init__(self) -> None:
        # Kernels do not check bounds. The policy has checked itself, so the rest is held to it.
        state, net = self.learner, self.policy.network
        kept = (stone.weights for stone in self.counters.progress.milestones)
        for weights in (state.weights, self.counters.evaluations.best_weights, *kept):
            (weights or state.weights).check_fits(net)
        moments = state.observations, state.returns
        shapes = [array.shape for m in moments for array in (m.mean, m.variance)]
        if [state.adam.shape, *shapes] != [(2, net.size), (net.inputs,), (net.inputs,), (1,), (1,)]:
            raise ValueError("its arrays do not fit its network")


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
        occupied = any(path.iterdir())
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None
    if occupied:
        resume = f", or go on with `yimpala resume {path}`" if RunFolder(path).is_run else ""
        raise InputError(f"{path} already exists and is not empty. Choose another --out{resume}.")
    return path


def write_json(path: Path, value: Any) -> None:
    """Store a value for people and programs to read."""
    write_whole(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


class RunFolder:
    """Paths, readers and writers of one run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        # Absolute, because an environment or a callback may change the working folder.
        self._root = root = self.path.absolute()
        self.config_file, self.summary_file = root / "config.toml", root / "summary.json"
        self.metrics_file, self._checkpoints = root / "metrics.jsonl", root / "checkpoints"
        self.policy_file, self.best_file = root / "policy.msgpack", root / "best.msgpack"
        self.csv_file, self.tensorboard_folder = root / "metrics.csv", root / "tensorboard"

    @property
    def is_run(self) -> bool:
        """Whether a run was ever started here."""
        return self.config_file.is_file()

    def config(self) -> Config:
        """The run's resolved config."""
        if not self.is_run:
            inside = any(self._root.glob("*/config.toml"))
            hint = " The folders in it are runs: name those." if inside else ""
            raise InputError(f"{self.path} is not a run folder: it has no config.toml.{hint}")
        options = read_options(self.config_file)
        try:
            return validate(options)
        except InputError as error:
            raise InputError(f"{self.config_file}: {error}") from None

    def policy(self, best: bool = False) -> StoredPolicy:
        """The last policy, or the best that periodic evaluation found."""
        if best and self.is_run and not self.best_file.exists():
            raise InputError(f"{self.path} has no best policy: none was scored by --eval-every.")
        return load_record(
            self.best_file if best else self.policy_file, StoredPolicy, POLICY_FORMAT
        )

    def summary(self) -> dict[str, Any]:
        """The run as of its last checkpoint."""
        try:
            summary = msgspec.json.decode(self.summary_file.read_bytes(), type=dict[str, Any])
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.summary_file}: {error}") from None
        return SUMMARY_FORMAT.read(summary, str(self.summary_file))

    def metrics(self) -> list[dict[str, Any]]:
        """The metrics rows, without a last line that is still being written."""
        try:
            return [json.loads(line) for line in self.metrics_file.read_bytes().split(b"\n")[:-1]]
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.metrics_file}: {error}") from None

    def unsaved(self) -> str | None:
        """A warning if the run, still going or crashed, has trained beyond its saved policy."""
        with contextlib.suppress(InputError, KeyError, IndexError, TypeError):  # it is only advice
            saved, trained = self.summary()["env_steps"], self.metrics()[-1]["env_steps"]
            if trained > saved:
                return f"The run's last checkpoint holds {saved:,} of its {trained:,} steps."
        return None

    def in_use(self) -> bool:
        """Whether a process is training this run now."""
        try:
            with (self._root / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system lifts the lock when this one dies."""
        try:
            lock = (self._root / ".lock").open("a")
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.path} is in use by another yimpala process.") from None
            yield

    def save(self, checkpoint: Checkpoint, summary: dict[str, Any], keep: int) -> None:
        """Write a checkpoint and the files that follow from it, then thin out older ones."""
        with writing(self._checkpoints):
            self._checkpoints.mkdir(exist_ok=True)
        name = f"{checkpoint.learner.weights.version:012}.msgpack"
        save_record(self._checkpoints / name, checkpoint, CHECKPOINT_FORMAT)
        save_record(self.policy_file, checkpoint.policy, POLICY_FORMAT)
        if best := checkpoint.counters.evaluations.best_weights:
            save_record(self.best_file, checkpoint.policy.with_weights(best), POLICY_FORMAT)
        write_json(self.summary_file, summary)
        with writing(self._checkpoints):
            # The new name must be on disk before an old one goes.
            folder = os.open(self._checkpoints, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
            for old in self._newest_first()[keep:]:
                old.unlink()

    def checkpoint(self, warn: Callable[[str], None] | None = None) -> Checkpoint:
        """The newest sound checkpoint. Given `warn`, damaged ones after it are set aside."""
        damaged: dict[Path, InputError] = {}
        for path in self._newest_first():
            try:
                checkpoint = load_record(path, Checkpoint, CHECKPOINT_FORMAT)
            except FormatError:
                raise
            except InputError as error:
                damaged[path] = error
                continue
            if warn:
                for bad, reason in damaged.items():
                    warn(f"Warning: {reason} Falling back to {path.name}.")
                    with writing(bad):
                        bad.rename(bad.with_suffix(".damaged"))
            return checkpoint
        reasons = "".join(f" {reason}" for reason in damaged.values())
        if self.policy_file.exists():
            reasons += f" A new run can start from its policy: `yimpala train --init {self.path}`."
        raise InputError(f"{self.path} has no checkpoint to resume from.{reasons}")

    def clear(self) -> None:
        """Remove the files of a run that was refused before its first update."""
        for folder in (self._checkpoints, self.tensorboard_folder):
            shutil.rmtree(folder, ignore_errors=True)
        files = (self.config_file, self.summary_file, self.metrics_file, self.policy_file)
        for file in (*files, self.csv_file, self._root / ".lock"):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._root.rmdir()

    def _newest_first(self) -> list[Path]:
        return sorted(self._checkpoints.glob("[0-9]*.msgpack"), reverse=True)
