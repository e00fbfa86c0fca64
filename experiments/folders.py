"""Opens any folder that yimpala has written."""

from pathlib import Path

from ..actors.envs.pace import Pace
from ..trainer.progress.records import CloneSummary, Summary
from ..trainer.storage.folder import RunFolder
from ..trainer.storage.kinds import RECORDS, kind_of
from .analysis.results import Results, read_results
from .tuning.tuner import Tuning, read_tuning


def open_folder(path: Path) -> Summary | CloneSummary | Results | Tuning:
    """The record of a run, a clone, a bench or a search. Refuses any other folder."""
    match kind_of(path):
        case "bench":
            return read_results(path / RECORDS["bench"])
        case "search":
            return read_tuning(path / RECORDS["search"])
    return RunFolder(path).record()


def paces_in(out: str | Path | None) -> dict[str, Pace | None]:
    """The paces of an experiment in this folder. Measured anew, its runs might get other sizes."""
    if out is None or kind_of(Path(out)) not in ("bench", "search"):
        return {}
    found = open_folder(Path(out))
    return found.paces if isinstance(found, Results | Tuning) else {}
