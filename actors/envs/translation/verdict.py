"""Finds out whether an environment can be translated, and if not says why, in words."""

import importlib
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ....policy.spaces import action_layout
from ....policy.spaces.actions import to_actions
from ..factory import is_game
from ..game import Game
from ..games.tables import without_checks
from ..reading.masks import ask_mask
from . import plumbing  # noqa: F401, for its idioms
from .idioms.gymnasium import STAND_INS
from .machine.code import UntranslatableError
from .machine.flow import fail
from .operations.registry import REPLACEMENTS, primitive
from .program import NoStepError, Program
from .state.world import World, package_of


@primitive(whole=(0,))
def _warn(_message: Any) -> None:
    """PettingZoo's warning. As with any other, Python takes over."""
    fail("it gives a warning")


def parts_of(env: Any) -> Iterator[Any]:
    """An environment's wrappers and itself, outermost first."""
    yield env
    inner = vars(env).get("aec_env") or vars(env).get("env")
    if isinstance(inner, gymnasium.Env) or is_game(inner):
        yield from parts_of(inner)


def world_of(
    envs: Sequence[Any],
    sources: Mapping[str, str],
    shared: Sequence[Any] = (),
    stand_ins: Sequence[tuple[Any, Any]] = (),
) -> World:
    """What a translation of these copies starts from. All but two are taken to be like those."""
    for env in envs:
        if isinstance(env, gymnasium.Env):
            _ = env.unwrapped.np_random  # which is made when it is first asked for
    if is_game(envs[0]):
        logger = importlib.import_module("pettingzoo.utils.env_logger").EnvLogger
        REPLACEMENTS[logger._generic_warning] = _warn
    packages = {package_of(cls) for part in parts_of(envs[0]) for cls in type(part).__mro__}
    unseen = {id(part) for env in envs[2:] for part in parts_of(env)}
    return World(packages, shared, {id(a): b for a, b in (*STAND_INS, *stand_ins)}, unseen, sources)


def words_for(error: Exception) -> str:
    """What keeps an environment in Python, as a clause: where, what, and what to write instead."""
    if not isinstance(error, UntranslatableError):  # which is no reason to end a run
        return f"translating it failed with {error!r:.200}, which is a fault in yimpala"
    where, advice = "", error.remedy
    if error.place:
        file = Path(error.place.file)
        is_near = file.is_relative_to(Path.cwd()) and "site-packages" not in file.parts
        shown = file.relative_to(Path.cwd()) if is_near else Path(*file.parts[-2:])
        where = f"at {shown}:{error.place.line} "
        advice = "Leave that wrapper out" if file.match("gymnasium/wrappers/*") else advice
    remedy = f": {advice[0].lower()}{advice[1:]}" if advice else ""
    return f"{where}{error.cause}{remedy}"


def _play_alone(trial: Any, which: int) -> None:
    """All that an actor asks of one agent's environment."""
    env = trial.env
    if trial.is_seeded:
        env.reset(seed=which)
    env.reset()
    for action in trial.actions:
        if trial.asks_masks:
            ask_mask(env)
        env.step(action)


def _play_game(trial: Any, which: int) -> None:
    """All that an actor asks of a game."""
    env = trial.env
    env.reset(seed=None)
    while env.agents:
        if trial.is_turn_based:
            env.last(which > 0)
            env.step(trial.actions[env.agent_selection][which])
        else:
            env.step({agent: trial.actions[agent][which] for agent in env.agents})
        if trial.asks_state:
            env.state()


def _examples(space: Any) -> list[Any]:
    """Actions as an actor gives them, so unlike each other that no number is taken for fixed."""
    commands = np.outer([0, 1], np.ones(len(action_layout(space).centre)))
    return list(to_actions(space, commands))


def _has_thread(env: Any) -> bool:
    """Whether an environment holds a thread, or has one running a method of its own."""
    owners = [getattr(vars(x).get("_target"), "__self__", None) for x in threading.enumerate()]
    return any(
        any(owner is part for owner in owners)
        or any(isinstance(value, threading.Thread) for value in vars(part).values())
        for part in parts_of(env)
    )


def check(env: Any, *, masked: bool, game: Game | None) -> dict[str, str] | str:
    """The sources that actors need for translating an environment, or else why they cannot.

    It runs none of the environment's steps. An actor may yet find what only a reset would show.
    """
    if _has_thread(env):
        return "it has a thread, which might change its attributes"
    trial = types.SimpleNamespace(env=env, asks_state=bool(game and game.state and game.has_state))
    if game:
        trial.env = without_checks(env, masked or game.offers_masks)
        trial.is_turn_based = game.turn_based
        ending = [None] * trial.is_turn_based
        trial.actions = {x: _examples(env.action_space(x)) + ending for x in env.possible_agents}
    else:
        trial.actions = _examples(env.action_space)
        trial.asks_masks = masked and env.has_wrapper_attr("action_masks")
    try:
        try:
            return _sources_for(trial, _play_game if game else _play_alone, is_seeded=False)
        except NoStepError:  # an attribute may be set only by the first reset, which has a seed
            return _sources_for(trial, _play_game if game else _play_alone, is_seeded=True)
    except Exception as error:
        return words_for(error)


def _sources_for(trial: Any, play: Callable[[Any, int], None], is_seeded: bool) -> dict[str, str]:
    trial.is_seeded, world = is_seeded, world_of([trial.env], {})
    Program(play, trial, world).translate()
    return world.sources
