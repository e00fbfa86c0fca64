"""The kinds of folder that yimpala writes. It imports little, so that a listing is quick."""

from pathlib import Path

from ...core.formats import Fields, Format

# The file by which each is known.
RECORDS = {"bench": "bench.json", "search": "tune.json", "run": "config.toml"}
_CONTENTS = {
    "bench": ["runs"],
    "search": ["trials"],
    "run": ["policy.msgpack", "best.msgpack", "checkpoints/[0-9]*.msgpack"],
}


def kind_of(folder: Path) -> str | None:
    """One of `RECORDS`, if yimpala has written there."""
    return next((kind for kind, name in RECORDS.items() if (folder / name).is_file()), None)


def holds_run(folder: Path) -> bool:
    """A project may have a config.toml of its own, so that alone says nothing."""
    return any(any(folder.glob(sign)) for sign in _CONTENTS.get(kind_of(folder) or "", ()))


def _summary_2(summary: Fields) -> Fields:
    """Format 1 did not say its kind."""
    return summary | {"kind": "clone" if "dataset" in summary else "run"}


SUMMARY_FORMAT = Format(_summary_2)
