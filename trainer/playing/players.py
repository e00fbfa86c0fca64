"""Finds who is to play: a run's policy, a policy file's, chance or the user's rule."""

import inspect
import os
import pkgutil
from pathlib import Path
from typing import Any

from ...actors.envs.task import Task
from ...core.errors import InputError, explained
from ...core.files import readable, restoring_cwd
from ...core.identity import Identity, digest
from ...core.imports import search_current_folder
from ...policy.policy import Policy, stored_of
from ...policy.rules import AnyPolicy, name_of
from ...policy.stored import StoredPolicies
from ..display import Display
from ..storage.folder import RunFolder, read_policy
from ..storage.kinds import holds_run
from ..storage.trust import check_stored
from .request import Playing


def path_in(who: Any) -> Path | None:
    """The path of the run or policy file that `who` names. None for a rule or a loaded policy."""
    if not isinstance(who, str):
        return Path(who) if isinstance(who, os.PathLike) else None
    is_rule = who.lower() == "random" or ":" in who
    return None if is_rule and not Path(who).exists() else Path(who)


def player_named(who: Any, trust: bool) -> AnyPolicy:
    """The player from a run, a policy file, a `Policy`, "random", module:function or a function."""
    if isinstance(who, StoredPolicies):
        return who
    if isinstance(who, str) and who.lower() == "random":
        return "random"
    if path := path_in(who):
        return stored_policy(path, False, trust)
    owner = who.__self__ if inspect.ismethod(who) and who.__name__ == "act" else who
    if isinstance(owner, Policy):
        return stored_of(owner)
    rule = _imported(who) if isinstance(who, str) else who
    if not callable(rule):
        raise InputError(
            f"{who!r:.60} is no function from an observation to an action, no run, and not random."
        )
    return rule  # type: ignore[no-any-return]


def player_name(who: Any) -> str:
    """A player's name, as the user gave it."""
    if isinstance(who, str | os.PathLike):
        return readable(who)
    return "the policy" if isinstance(who, Policy | StoredPolicies) else name_of(who)


def player_code(player: AnyPolicy) -> str:
    """A hash of a policy's weights, or of a rule's code and the values that it holds."""
    identity = Identity()
    code = player.weights.sha256() if isinstance(player, StoredPolicies) else identity.of(player)
    return digest(code, sorted(identity.modules.items()))


def _imported(name: str) -> Any:
    search_current_folder()
    try:
        with restoring_cwd():
            return pkgutil.resolve_name(name.replace(".py:", ":"))
    except Exception as error:
        raise InputError(f"Cannot find the rule {name}: {explained(error)}") from None


def opponent_in(task: Task, asked: Playing) -> AnyPolicy | None:
    """The opponent that `against` names, if any. Refuses one that cannot play this task."""
    if asked.against is None:
        return None
    if not (task.game and len(task.game.sides) > 1):
        raise InputError(
            f"--against needs a game with opponents, but {task.factory.name} has one agent."
        )
    if isinstance(opponent := player_named(asked.against, asked.trust_opponent), StoredPolicies):
        task.check_fits(opponent)
    return opponent


def run_of(path: Path) -> RunFolder | None:
    """The run at this path or, for a policy file, the run whose folder holds it."""
    if path.is_file():
        return RunFolder(path.parent) if holds_run(path.parent) else None
    return RunFolder(path)


def stored_policy(path: Path, best: bool, trust: bool) -> StoredPolicies:
    """Read a run's last or best policy, or a policy file's."""
    if best and path.is_file():
        raise InputError(f"{path} is one policy. For `best`, give the run's folder.")
    if path.suffix == ".msgpack" and not path.exists():
        raise InputError(f"There is no policy file {path}.")
    folder = run_of(path)
    file = path if path.is_file() else RunFolder(path).policy_file
    file = RunFolder(path).best_file if best else file
    if not folder or (file.exists() and not folder.is_run):  # no config to hold its model against
        policy = read_policy(file)
    else:
        policy = folder.trusted(read_policy(file)) if path.is_file() else folder.policy(best)
    for model in () if trust else policy.models:  # building a policy imports them
        check_stored(path, {"model": model})
    return policy


def saved_policy(path: Path, best: bool, trust: bool) -> StoredPolicies:
    """Read a policy as `stored_policy` does, and warn if the run has trained on since."""
    policy = stored_policy(path, best, trust)
    if path.is_dir() and (warning := RunFolder(path).unsaved()):
        Display(False).notice(f"Warning: {warning} This is that checkpoint's policy.")
    return policy
