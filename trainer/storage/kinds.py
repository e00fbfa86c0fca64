"""The kinds of folder that yimpala writes. It imports little, so that a listing is quick."""

from pathlib import Path

import msgspec

from ...core.codec import Record
from ...core.files import load_json_record
from ...core.formats import Fields, Format
from ..options.files import read_options
from ..progress.objective import Objective

# The file by which each is known, and what shows that yimpala has written it.
RECORDS = {"run": "config.toml", "bench": "bench.json", "search": "tune.json"}
_CONTENTS = {
    "run": ["policy.msgpack", "best.msgpack", "checkpoints/[0-9]*.msgpack"],
    "bench": ["runs"],
    "search": ["trials"],
}


def kind_of(folder: Path) -> str | None:
    """A folder's kind, as a key of `RECORDS`, or None. A stray record does not change the kind."""
    kinds = [kind for kind, name in RECORDS.items() if (folder / name).is_file()]
    return next((kind for kind in kinds if _holds(folder, kind)), kinds[-1] if kinds else None)


def holds_run(folder: Path) -> bool:
    """Whether a folder holds a run, a bench or a search, not just a project's config.toml."""
    return any(_holds(folder, kind) for kind in RECORDS)


def _holds(folder: Path, kind: str) -> bool:
    """Whether a folder has both the record and some of the contents of this kind."""
    has_record = (folder / RECORDS[kind]).exists()
    return has_record and any(any(folder.glob(sign)) for sign in _CONTENTS[kind])


def _summary_2(summary: Fields) -> Fields:
    """Format 1 did not say its kind."""
    return summary | {"kind": "clone" if "dataset" in summary else "run"}


def _summary_3(summary: Fields) -> Fields:
    """Format 2 did not name the best policy: it was the best evaluated, the peak or the last.

    It also lacks the objective, which only the config can give: see `read_summary`.
    """
    if summary["kind"] != "run":
        return summary
    steps = (summary.get("best_eval") or summary.get("peak") or summary)["env_steps"]
    best = {"env_steps": steps, "check": None, "unchecked": None, "by_evidence": False}
    return summary | {"best": best}


SUMMARY_FORMAT = Format(_summary_2, _summary_3)


def read_summary(folder: Path, kind: type[Record]) -> Record:
    """A run's or a clone's summary.json, as a record of this kind."""

    def with_objective(summary: Fields) -> Fields:
        if "objective" in summary or summary.get("kind") != "run":
            return summary
        options = read_options(folder / RECORDS["run"])
        options["best_by"] = None if options.get("best_by") == "none" else options.get("best_by")
        wrappers = summary.get("task", {}).get("reward_wrappers", ())
        return summary | {"objective": msgspec.to_builtins(Objective.of(options, wrappers))}

    return load_json_record(folder / "summary.json", kind, SUMMARY_FORMAT, with_objective)
