"""The scores that `eval` has stored in a run's folder, for the run's page."""

import contextlib
from typing import Any

import msgspec

from ...core.errors import InputError, RunError, warn
from ...core.files import json_text, load_json_record, writing
from ...core.identity import digest
from ..progress.scores import Score, Verdict
from .folder import RunFolder, write_json
from .links import leads_out
from .migrations import OLD_SCORES_FOLDER, SCORE_FORMAT


class StoredScore(msgspec.Struct, frozen=True, kw_only=True):
    """The result of one call of `eval`."""

    format: int = SCORE_FORMAT.version
    score: Score
    best: bool  # it asked for the run's best policy, and not its last
    environment: dict[str, Any]  # the options that made it; empty if a release did not store them
    verdict: Verdict | None = None  # against a baseline


def save_score(folder: RunFolder, stored: StoredScore, baseline_code: str | None) -> None:
    """Store a score, in place of any of the same players under the same conditions."""
    name = digest(json_text([stored.score.player, stored.score.conditions, baseline_code]))
    if leads_out(folder.path, folder.scores_folder):
        return warn(f"Warning: the score is not stored, since {folder.scores_folder} is a link.")
    with contextlib.suppress(RunError):  # a run that cannot be written to can still be scored
        with writing(folder.scores_folder):
            folder.scores_folder.mkdir(exist_ok=True)
        write_json(folder.scores_folder / f"{name}.json", stored)
    return None


def read_scores(folder: RunFolder) -> list[StoredScore]:
    """The stored scores of a run, without any that are damaged."""
    found = []
    for place in (folder.scores_folder.with_name(OLD_SCORES_FOLDER), folder.scores_folder):
        for file in sorted(place.glob("*.json")):
            with contextlib.suppress(InputError):
                found.append(load_json_record(file, StoredScore, SCORE_FORMAT))
    return found
