"""Names an environment's faults, and gets past those that need not end a run."""

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from operator import length_hint
from typing import Any

from gymnasium import spaces

from ...core.errors import InputError, warn
from ...core.processes.heartbeat import CLOSING, TICKS, Heartbeat, new_heartbeat

# The kinds that this process has shown, or that its driver had.
mujoco_warnings: set[str] = set()


def close_all(envs: Sequence[Any], heartbeat: Heartbeat | None = None) -> None:
    """Close every environment. An error in one is a warning, and the rest are still closed."""
    heartbeat, failures = heartbeat or new_heartbeat(), []
    for env in envs:
        heartbeat[CLOSING] = getattr(env, "num_envs", 1)
        try:
            env.close()
        except Exception as error:
            failures.append(error)
        heartbeat[CLOSING] = 0
        heartbeat[TICKS] += 1
    if failures:
        warn(f"Warning: the environment's close() raised {failures[0]!r}, which is ignored.")


def bad_reward(name: str, reward: Any, actions: Any) -> InputError:
    """The error for a reward that is not one number. `actions` is the action space."""
    remedy = (
        "Combine its parts with gymnasium.wrappers.TransformReward or, for MO-Gymnasium, with "
        '--wrapper "mo_gymnasium.wrappers:LinearReward(weight=[1, 0.5])".'
    )
    if isinstance(actions, spaces.Tuple) and len(actions) == length_hint(reward):
        remedy = (
            "If it has a reward and an action for each of several agents, make it a PettingZoo "
            f"game, as examples/tuple_game.py does. If not: {remedy}"
        )
    return InputError(
        f"{name} returned the reward {reward!r:.80}, but a reward is one number. {remedy}"
    )


@contextlib.contextmanager
def api_checked(name: str) -> Iterator[None]:
    """Make an `InputError` of a refusal by Gymnasium's checker, which no restart would mend."""
    try:
        yield
    except (AssertionError, TypeError, ValueError) as error:
        if traceback.extract_tb(error.__traceback__)[-1].filename.endswith("env_checker.py"):
            raise InputError(f"{name} breaks Gymnasium's API. {error}") from None
        raise


def say_mujoco_warnings_once() -> None:
    """Show each MuJoCo warning once. It would repeat them all, and write a log file too."""
    if (mujoco := sys.modules.get("mujoco")) and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_warn_once)


def _warn_once(text: str) -> None:
    if (kind := re.sub(r"[-\d.]+", "", text)) not in mujoco_warnings:
        mujoco_warnings.add(kind)
        warn(f"MuJoCo warns: {text.strip()} (Repeats are not shown.)")
