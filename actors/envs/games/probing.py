"""Finds out what kind of game an environment is, by making a few random moves in it."""

import contextlib
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from ....core.errors import InputError, explained
from ....core.processes.heartbeat import TICKS, Heartbeat
from ....policy.rules import RandomPlayer
from ....policy.spaces import Space, Spaces, action_layout, may_be_large, observation_size
from ....policy.spaces.masks import KEY
from ....policy.spaces.reading import keys_of
from ....replay.columns import GOES_ON
from ..game import MAX_AGENTS, Game, unknown_agent
from .tables import Table, TurnBasedTable, reward_of, table_of

# Masks show only in play. A few whole games also show whether one's gain is another's loss.
_MOST_STEPS, _MOST_GAMES = 100, 5


def probe(env: Any, name: str, central_critic: bool, heartbeat: Heartbeat) -> Game:
    """Its agents have no policies yet."""
    table = table_of(env, name)
    try:
        return _probe(table, name, central_critic, heartbeat)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed in its first random moves: {explained(error)}") from error


def _probe(table: Table, name: str, central_critic: bool, heartbeat: Heartbeat) -> Game:
    declared, rng = _declared_spaces(table.env, name), np.random.default_rng(0)
    players = {agent: RandomPlayer(own, rng) for agent, own in declared.items()}
    masked, acted, state = set[str](), set[str](), None
    turns, games = table.reset(0), [dict.fromkeys(declared, 0.0)]
    for step in range(_MOST_STEPS):
        moves = {}
        for turn in turns:
            if (agent := str(turn.agent)) not in declared:
                raise unknown_agent(name, turn.agent)
            games[-1][agent] += reward_of(turn, name)
            if turn.end == GOES_ON:
                acted.add(agent)
                masked |= set() if turn.mask is None else {agent}
                declared[agent] = _as_given(declared[agent], turn.obs)
                moves[turn.agent] = players[agent].act(turn.obs, turn.mask, turn.agent)
        if central_critic and not step:
            state = _state_of(table.env)
        heartbeat[TICKS] += 1
        if not moves:
            games.append(dict.fromkeys(declared, 0.0))
            if len(games) > _MOST_GAMES:
                break
        turns = table.step(moves) if moves else table.reset()
    ended = [list(returns.values()) for returns in games[:-1]]
    zero_sum = any(map(any, ended)) and all(math.isclose(sum(x), 0, abs_tol=1e-6) for x in ended)
    for agent in declared.keys() - acted:  # it will be given its observations as the others were
        if any(_is_wrapped(declared[other][0], declared[agent][0]) for other in acted):
            declared[agent] = _as_given(declared[agent], {"observation": None, KEY: None})
    return Game(
        declared,
        turn_based=isinstance(table, TurnBasedTable),
        offers_masks=bool(masked),
        maskless=frozenset(acted - masked),
        seems_zero_sum=zero_sum,
        state=_state_space(table.env, declared, state) if central_critic else None,
        has_state=state is not None,
    )


def _declared_spaces(env: Any, name: str) -> dict[str, Spaces]:
    if not (agents := list(getattr(env, "possible_agents", ()))):
        raise InputError(f"{name} must list all agents that can take part, in `possible_agents`.")
    if len(agents) > MAX_AGENTS:
        raise InputError(f"{name} has {len(agents):,} agents, and the limit is {MAX_AGENTS:,}.")
    if not (callable(env.observation_space) and callable(env.action_space)):
        raise InputError(
            f"{name} must have the methods observation_space(agent) and action_space(agent)."
        )
    found = {str(a): (env.observation_space(a), env.action_space(a)) for a in agents}
    if len(found) < len(agents):
        raise InputError(f"Two of the agents of {name} have the same name: {agents!s:.300}")
    for observations, actions in found.values():
        observation_size(observations)
        action_layout(actions)
        keys_of(actions)
    return found


def _as_given(declared: Spaces, obs: Any) -> Spaces:
    """PettingZoo lets a game put an observation in a dict with its mask, and declare it alone."""
    observations, actions = declared
    if isinstance(obs, dict) and KEY in obs and not isinstance(observations, spaces.Dict):
        mask = spaces.MultiBinary(action_layout(actions).flags)
        return spaces.Dict(observation=observations, action_mask=mask), actions
    return declared


def _is_wrapped(given: Space, declared: Space) -> bool:
    return isinstance(given, spaces.Dict) and given.get("observation") == declared


def _state_of(env: Any) -> Any:
    """None unless `state()` gives an array. In some games, `state` is no method at all."""
    with contextlib.suppress(NotImplementedError, TypeError, AttributeError, ValueError):
        return np.asarray(env.state(), np.float64)
    return None


def _state_space(env: Any, declared: dict[str, Spaces], state: Any) -> Space:
    parts = [observations for observations, _ in declared.values()]
    size = sum(map(observation_size, parts)) if state is None else state.size
    if state is not None:
        parts = [getattr(env, "state_space", None) or spaces.Box(-np.inf, np.inf, (1,), np.float64)]
    wide = any(map(may_be_large, parts))
    return spaces.Box(-np.inf, np.inf, (size,), np.float64 if wide else np.float32)
