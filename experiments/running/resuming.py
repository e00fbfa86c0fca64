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
from ...trainer.storage.folder import RunFolder, claim
from ...trainer.storage.kinds import kind_of
from ...trainer.storage.links import check_links
from ...trainer.storage.lock import FolderLock
from ...trainer.supervision.signals import Signals
from .scoring import final_score

# The identity of a task that has no code of the user's.
_STOCK_PARTS = {"arguments", "wrappers", "code"}
_EXPERIMENTS_FOLDERS = (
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
    """A folder that no other process may use: a new one, or one of this `kind`."""
    folder = Path(out) if out is not None and kind_of(Path(out)) == kind else claim(out, name)
    if not trust:
        check_links(folder, _EXPERIMENTS_FOLDERS)
    with FolderLock(folder.absolute(), folder):
        yield folder


def as_stored(value: Any) -> Any:
    """As it comes back from a JSON file, so that the two compare equal."""
    return json.loads(json_text(value))


def check_same(folder: Path, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Refuse to mix the runs of two experiments."""
    for name, value in asked.items():
        if stored.get(name) != value and name.partition(" of ")[0] != "note":
            raise InputError(
                f"{folder} already holds another experiment, with {stored.get(name)!r:.200} as "
                f"{name} in place of {value!r:.200}. Repeat its command, or choose another --out."
            )


def identity_of(plan: Plan) -> dict[str, str]:
    """Hashes of all that a result depends on, and that a config only names."""
    found, identity = dict(plan.task.identity), Identity()
    if (module := plan.network.module) and module.name not in CNNS:
        found["model"] = identity.of(model_class(module.name))
    if policy := plan.first_policy():
        found["first policy"] = policy.weights.sha256()
    return found | {f"module {name}": code for name, code in identity.modules.items()}


def check_same_task(
    folder: Path, stored: Mapping[str, str] | None, plan: Plan, now: Mapping[str, str]
) -> None:
    """Refuse to mix in results that other code gave. An earlier release `stored` nothing."""
    if not stored:
        if plan.task.random_resets and not plan.task.has_wrappers and now.keys() <= _STOCK_PARTS:
            return
        raise InputError(
            f"{folder} is from an earlier release, which did not record the task's code. "
            "Choose another --out."
        )
    if changed := sorted(name for name in {*stored, *now} if stored.get(name) != now.get(name)):
        raise InputError(_changed(folder, f"Changed: {', '.join(changed)}."))


def check_same_score(out: Path, plan: Plan, run: RunFolder, key: str, stored: float) -> None:
    """Notice what no hash shows, such as an edited data file, by scoring a finished run again."""
    try:
        if run.summary().changes:  # the user has trained it on
            return
        seed = run.settings()["seed"]
        now = getattr(final_score(plan, run, seed).score, key)
        if now is None or math.isclose(now, stored, rel_tol=1e-6):
            return
        if getattr(final_score(plan, run, seed).score, key) != now:  # it never repeats
            return
    except Exception:  # the runs that are left will report it
        return
    raise InputError(_changed(out, f"A run that scored {stored:.6g} now scores {now:.6g}."))


def _changed(folder: Path, sign: str) -> str:
    return (
        f"{folder} holds results from another version of this task. {sign} "
        "Undo the change, or choose another --out."
    )


def finish(plan: Plan, folder: RunFolder, signals: Signals) -> Summary:
    """Train the plan, from the checkpoint that an interrupted try has left. Returns the summary."""
    with contextlib.suppress(InputError):  # a resume writes a damaged one again
        if (summary := folder.summary()).status == "finished" and folder.policy_file.exists():
            return summary
    if folder.checkpoint_files():
        return commands.resume(folder.path, None, {}, False, signals, plan=plan)
    shutil.rmtree(folder.path, ignore_errors=True)
    return commands.train(lambda: plan, folder.path, False, signals)


def cause(error: Exception) -> str:
    """In one line, without the traceback that may stand between its first and its last."""
    first, *rest = str(error).strip().splitlines() or [type(error).__name__]
    return " ".join([first, *rest[-1:]])[:1000]
