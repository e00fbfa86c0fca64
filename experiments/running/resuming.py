"""Lets an experiment go on in the folder where it stopped, if it is still the same one."""

import contextlib
import json
import math
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.files import json_text
from ...core.identity import Identity
from ...policy.parts.model_classes import CNNS, model_class
from ...trainer import commands
from ...trainer.planning.plan import Plan
from ...trainer.progress.records import Summary
from ...trainer.storage.folder import RunFolder
from ...trainer.storage.kinds import kind_of
from ...trainer.storage.links import check_links
from ...trainer.storage.lock import FolderLock
from ...trainer.storage.writer import claim
from ...trainer.supervision.signals import Signals
from .scoring import final_score

# The identity of a task that has no code of the user's.
_STOCK_PARTS = {"arguments", "wrappers", "code"}
_WRITTEN_FOLDERS = (
    "runs",
    "runs/*",
    "trials",
    "trials/*",
    "check-*",
    "check-*/runs",
    "check-*/runs/*",
)


@contextlib.contextmanager
def claimed(out: str | Path | None, name: str, kind: str, trust: bool) -> Iterator[Path]:
    """Lock and yield an experiment's folder: a new one, or `out` if it holds one of this `kind`."""
    folder = Path(out) if out is not None and kind_of(Path(out)) == kind else claim(out, name)
    if not trust:
        check_links(folder, _WRITTEN_FOLDERS)
    with FolderLock(folder.absolute(), folder):
        yield folder


def as_stored(value: Any) -> Any:
    """A value as it would come back from a JSON file, to be compared with a stored one."""
    return json.loads(json_text(value))


def check_same(folder: Path, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Refuse to go on in a folder whose `stored` options differ from the `asked` ones."""
    for name, value in asked.items():
        if stored.get(name) != value and name.partition(" of ")[0] != "note":
            raise InputError(
                f"{folder} already holds another experiment, with {stored.get(name)!r:.200} as "
                f"{name} in place of {value!r:.200}. Repeat its command, or choose another --out."
            )


def identity_of(plan: Plan) -> dict[str, str]:
    """Hashes of the code and weights that a result depends on, and that a config only names."""
    found, identity = dict(plan.task.identity), Identity()
    if (module := plan.network.module) and module.name not in CNNS:
        found["model"] = identity.of(model_class(module.name))
    if policy := plan.first_policy():
        found["first policy"] = policy.weights.sha256()
    return found | {f"module {name}": code for name, code in identity.modules.items()}


def check_same_task(
    folder: Path, stored: Mapping[str, str] | None, plan: Plan, now: Mapping[str, str]
) -> None:
    """Refuse to go on if the task's `stored` hashes are not those it has `now`.

    Results that have no hashes can go on only if the task has no code of the user's.
    """
    if not stored:
        if plan.task.random_resets and not plan.task.has_wrappers and now.keys() <= _STOCK_PARTS:
            return
        raise InputError(
            f"{folder} is from an earlier release, which did not record the task's code. "
            "Choose another --out."
        )
    if changed := sorted(name for name in {*stored, *now} if stored.get(name) != now.get(name)):
        raise InputError(_changed_task_text(folder, f"Changed: {', '.join(changed)}."))


def check_same_score(out: Path, plan: Plan, run: RunFolder, key: str, stored: float) -> None:
    """Refuse to go on if a finished run no longer gets its `stored` score.

    This notices what no hash shows, such as an edited data file.
    """
    try:
        if run.summary().changes:  # the user has trained it on
            return
        seed = run.settings()["seed"]
        now = getattr(final_score(plan, run, seed).score, key)
        if now is None or math.isclose(now, stored, rel_tol=1e-6):
            return
        if getattr(final_score(plan, run, seed).score, key) != now:  # its scores never repeat
            return
    except Exception:  # the runs that are left will report it
        return
    raise InputError(
        _changed_task_text(out, f"A run that scored {stored:.6g} now scores {now:.6g}.")
    )


def _changed_task_text(folder: Path, evidence: str) -> str:
    return (
        f"{folder} holds results from another version of this task. {evidence} "
        "Undo the change, or choose another --out."
    )


def finish(plan: Plan, folder: RunFolder, signals: Signals) -> Summary:
    """Train a plan to its end, from any checkpoint that an interrupted try has left."""
    with contextlib.suppress(InputError):  # a resume writes a damaged one again
        if (summary := folder.summary()).status == "finished" and folder.policy_file.exists():
            return summary
    if folder.checkpoint_files():
        return commands.resume(
            folder.path, env=None, changes={}, progress=False, signals=signals, plan=plan
        )
    shutil.rmtree(folder.path, ignore_errors=True)
    return commands.train(lambda: plan, folder.path, progress=False, signals=signals)


def cause(error: Exception) -> str:
    """An error's first and last line, without any traceback between them."""
    first, *rest = str(error).strip().splitlines() or [type(error).__name__]
    return " ".join([first, *rest[-1:]])[:1000]
