"""The run folder: its files and its checkpoints."""

import collections
import contextlib
import itertools
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from ...core.errors import InputError, suggestion
from ...core.files import (
    json_text,
    load_record,
    read_json,
    record_bytes,
    sync_folder,
    write_whole,
    writing,
)
from ...core.formats import FormatError
from ...learner import reward_scale
from ...learner.learner import LearnerState
from ...policy import normalise
from ...policy.migrations import POLICY_FORMAT
from ...policy.model_classes import CNNS
from ...policy.stored import StoredPolicy
from ..options.checking import validate
from ..options.config import Config
from ..options.files import read_stored_options
from ..progress.best import Version, best_version, challenger
from ..progress.counters import Counters
from ..progress.records import CloneSummary, Row, Summary
from ..progress.scores import Score
from .kinds import RECORDS, read_summary
from .lock import FolderLock
from .metrics import lines, parse
from .migrations import CHECKPOINT_FORMAT


class Segment(NamedTuple):
    """A file with consecutive transitions of the replay buffer."""

    name: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")]
    rows: int


class Checkpoint(msgspec.Struct, frozen=True):
    """All that a resume needs beside the config."""

    learner: LearnerState
    counters: Counters
    policy: StoredPolicy
    replay: tuple[Segment, ...] = ()  # oldest first

    def __post_init__(self) -> None:
        # Kernels do not check bounds. The policy has checked itself, so the rest is held to it.
        state, networks, counters = self.learner, self.policy.networks, self.counters
        progress, evaluations = counters.progress, counters.evaluations
        kept = (x.weights for x in (*progress.milestones, progress.peak, *evaluations.rated) if x)
        for weights in filter(None, (state.weights, evaluations.leader_weights, *kept)):
            weights.check_fits(*networks)
        for frozen in counters.pool.versions:
            frozen.check_fits(*(net.policy_alone() for net in networks))
        for own, net in zip((state, *state.others), networks, strict=True):
            own.weights.each[0].check_fits(net)
            spans = net.spans()
            arrays: list[Any] = [own.adam, *own.targets.values()]
            arrays += own.observations.table, own.returns.table
            if [(array.shape, array.dtype.char) for array in arrays] != [
                ((2, net.size), "f"),
                *(((spans[name].stop - spans[name].start,), "f") for name in own.targets),
                ((normalise.ROWS, net.inputs), "d"),
                ((reward_scale.ROWS, reward_scale.BANDS), "d"),
            ]:
                raise ValueError("its arrays do not fit its network")

    def best_policy(self) -> StoredPolicy:
        """The last, unless there is evidence for an earlier one."""
        last = Version(self.learner.weights, self.learner.env_steps)
        return self.policy.with_weights(best_version(self.counters, last).weights)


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


def read_policy(file: Path) -> StoredPolicy:
    """The policy in one file."""
    return load_record(file, StoredPolicy, POLICY_FORMAT)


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
        self.replay_folder, self.scores_folder = root / "replay", root / "scores"
        self._unchecked_file = root / "unchecked.msgpack"
        self._evaluations_file = root / "evaluations.json"
        self.lock = FolderLock(root, self.path)

    @property
    def is_run(self) -> bool:
        """Whether a run was ever started here."""
        return self.config_file.is_file()

    def config(self) -> Config:
        """The run's resolved config."""
        if not self.is_run:
            raise self._no_run()
        options = read_stored_options(self.config_file)
        try:
            return validate(options)
        except InputError as error:
            raise InputError(f"{self.config_file}: {error}") from None

    def policy(self, best: bool = False) -> StoredPolicy:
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
        summary, steps, seconds, scores = self.summary(), [0], [0.0], []
        for row in self.metrics():
            steps.append(row.env_steps)
            seconds.append(row.train_seconds)
            scores.append(row.last_eval)
        moved = (c.env_steps for c in summary.changes if "eval_env_args" in c.options)
        since = max(moved, default=-1)  # those up to there were on other data
        scores = [score for score in scores if score and score.env_steps > since]
        with contextlib.suppress(KeyError, ValueError):  # an earlier release's run has only rows
            scores += msgspec.convert(read_json(self._evaluations_file)["scores"], list[Score])
        # The best comes first, since a resume may have scored it again on other data.
        known = {x.env_steps: x for x in (summary.best_eval, *scores, summary.last_eval) if x}
        return [(known[at], float(np.interp(at, steps, seconds))) for at in sorted(known)]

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

    def save(self, checkpoint: Checkpoint, summary: Summary, keep: int) -> None:
        """Write a checkpoint and the files that follow from it, then thin out older ones."""
        self.lock.check()
        with writing(self._checkpoints):
            self._checkpoints.mkdir(exist_ok=True)
        file, policy = self.checkpoint_file(checkpoint.learner.weights.version), checkpoint.policy
        self.write(file, record_bytes(checkpoint, CHECKPOINT_FORMAT))
        self.write(self.policy_file, record_bytes(policy, POLICY_FORMAT))
        self.write(self.best_file, record_bytes(checkpoint.best_policy(), POLICY_FORMAT))
        if (
            summary.best
            and summary.best.unchecked is not None
            and (earlier := challenger(checkpoint.counters))
        ):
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
            for old in self.checkpoint_files()[keep:]:
                self.lock.check()
                old.unlink()

    def set_best_aside(self, checkpoint: Checkpoint) -> Path:
        """Keep a checkpoint's best policy under a name that no later one takes."""
        file = self._root / f"best-until-{checkpoint.learner.env_steps}.msgpack"
        if not file.exists():  # or nothing has been trained since, and that file has the best
            self.write(file, record_bytes(checkpoint.best_policy(), POLICY_FORMAT))
        return file

    def checkpoint(self, warn: Callable[[str], None] | None = None) -> Checkpoint:
        """The newest sound checkpoint. Given `warn`, damaged ones after it are set aside."""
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
                    with writing(bad):
                        bad.rename(bad.with_suffix(".damaged"))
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

    def trusted(self, policy: StoredPolicy) -> StoredPolicy:
        """A model's class is imported, which runs code. So it must be named where people read."""
        for name in policy.models:
            if name not in CNNS and name != (model := self.config().model):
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
