"""The baselines that a run has been scored against, for its page."""

import contextlib

import msgspec

from ...core.errors import InputError, RunError
from ...core.files import load_json_record, writing
from ...core.formats import Format
from ...core.identity import digest
from .folder import RunFolder, write_json

_FORMAT = Format()


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    """The latest evaluation against one."""

    format: int = _FORMAT.version
    name: str
    task: str  # the fingerprint of the one that it played
    env_steps: int  # of the run at the time
    best: bool  # it was held against the run's best policy, and not its last
    episodes: int
    mean_return: float
    task_return: float | None
    difference: float | None
    low: float | None
    high: float | None


def save_baseline(folder: RunFolder, baseline: Baseline) -> None:
    """Each has its own file, so that two evaluations can run at once."""
    name = digest(baseline.name, baseline.task)
    with contextlib.suppress(RunError):  # a run that cannot be written to can still be scored
        with writing(folder.baselines_folder):
            folder.baselines_folder.mkdir(exist_ok=True)
        write_json(folder.baselines_folder / f"{name}.json", baseline)


def read_baselines(folder: RunFolder) -> list[Baseline]:
    """Those that can be read."""
    found = []
    for file in folder.baselines_folder.glob("*.json"):
        with contextlib.suppress(InputError):
            found.append(load_json_record(file, Baseline, _FORMAT))
    return sorted(found, key=lambda baseline: baseline.name)
