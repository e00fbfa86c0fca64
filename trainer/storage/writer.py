"""Makes a run's folder, and writes to it so that a kill at any moment leaves a sound run."""

import contextlib
import functools
import itertools
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ...core.errors import InputError
from ...core.files import (
    check_regular,
    load_record,
    record_bytes,
    sync_folder,
    write_whole,
    writing,
)
from ...policy.migrations import POLICY_FORMAT
from ..options.config import Config
from ..options.files import to_toml
from ..progress.best import challenger
from ..progress.records import Summary
from .checkpoint import Checkpoint
from .folder import RunFolder, json_bytes
from .links import check_links, leads_out
from .migrations import CHECKPOINT_FORMAT
from .trust import check_calls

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
    """The end of a sentence on what else to do about a folder that is taken."""
    with contextlib.suppress(InputError):
        summary = taken.summary()
        if summary.status == "failed" and not summary.env_steps:
            return ", or delete this one, whose run failed before its first update"
    return f", or go on with `yimpala resume {taken.path}`" if taken.is_run else ""


class RunWriter(RunFolder):
    """The folder of a run that this process trains. It writes only inside `locked`."""

    def __init__(self, path: str | Path, trust: bool = False) -> None:
        super().__init__(path, trust)
        self._unchecked_file = self._root / "unchecked.msgpack"
        self._deferred: list[Callable[[], object]] = []  # changes that wait for the next save
        self._saved_config: Config | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, after checking that nothing written in place leads out of it."""
        for file in (self.metrics_file, self.csv_file):
            check_regular(file)
        if not self._trust:
            check_links(self._root, _WRITTEN_IN_PLACE, self._is_own)
        with self.lock:
            yield

    def take_waiting_config(self, notify: Callable[[str], None]) -> None:
        """Read the newest checkpoint's options for a resume, if a kill has left them waiting."""
        if waiting := self._committed_config():
            self._options_file = waiting
            notify(f"The last checkpoint's options are in {waiting.name}, so those are taken.")

    def checkpoint_to_resume(self, warn: Callable[[str], None]) -> Checkpoint:
        """The newest sound checkpoint, with its `call_envs` checked, since they are made again.

        The next save renames any newer checkpoints, which are damaged.
        """
        checkpoint, path, damaged = self._newest_checkpoint()
        for file, reason in damaged.items():
            warn(f"Warning: {reason} Falling back to {path.name}.")
            self._deferred.append(functools.partial(_set_damaged_aside, file))
        if not self._trust:
            check_calls(self.path, checkpoint.counters.requests.calls)
        return checkpoint

    def write(self, file: Path, data: bytes) -> None:
        """Replace one of the run's files as a whole, provided that the lock still holds."""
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
        file = self.checkpoint_file(checkpoint.learner.version)
        if config != self._saved_config:
            waiting = self._root / f"config-{file.stem}.toml" if self.is_run else self.config_file
            self.write(waiting, to_toml(config))
        self.write(file, record_bytes(checkpoint, CHECKPOINT_FORMAT))
        self._settle_config()
        self._saved_config = config
        self._write_derived_files(checkpoint, summary)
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

    def _write_derived_files(self, checkpoint: Checkpoint, summary: Summary) -> None:
        """Write the policies, the evaluations and the summary, which follow from a checkpoint."""
        policy = checkpoint.policy
        self.write(self.policy_file, record_bytes(policy, POLICY_FORMAT))
        self.write(self.best_file, record_bytes(checkpoint.best_policy(), POLICY_FORMAT))
        if summary.best.unchecked is not None and (earlier := challenger(checkpoint.counters)):
            unchecked = policy.with_weights(earlier.weights)
            self.write(self._unchecked_file, record_bytes(unchecked, POLICY_FORMAT))
        else:
            self._unchecked_file.unlink(missing_ok=True)
        if history := checkpoint.counters.evaluations.history:
            self.write(self._evaluations_file, json_bytes({"scores": history}))
        else:
            self._evaluations_file.unlink(missing_ok=True)
        self.write(self.summary_file, json_bytes(summary))

    def _committed_config(self) -> Path | None:
        """The waiting config whose checkpoint has been written, if there is one. See `save`."""
        for file in sorted(self._root.glob(_WAITING_CONFIGS), reverse=True):
            version = int(file.stem.removeprefix("config-"))
            if file.is_file() and self.checkpoint_file(version).exists():
                return file
        return None

    def _settle_config(self) -> None:
        """Make a committed config the run's config.toml, and delete any other that waits."""
        with writing(self.config_file):
            if committed := self._committed_config():
                committed.replace(self.config_file)
            self._options_file = self.config_file
            for file in self._root.glob(_WAITING_CONFIGS):
                file.unlink()

    def _is_own(self, link: Path) -> bool:
        """Whether a linked folder holds this run's files, as after a move to a larger disk.

        A stranger could not arrange that for a folder of the user's.
        """
        with contextlib.suppress(InputError):
            if link == self.replay_folder:
                listed = self.checkpoint().replay
                if leads_out(self._root, self._checkpoints) and not self._is_own(self._checkpoints):
                    return False
                return any((link / f"{x.name}.msgpack").is_file() for x in listed)
            if link == self._checkpoints and not leads_out(self._root, self.policy_file):
                weights = self.policy().weights
                file = self.checkpoint_file(weights.version)
                saved = load_record(file, Checkpoint, CHECKPOINT_FORMAT)
                return saved.policy.weights.sha256() == weights.sha256()
        return False
