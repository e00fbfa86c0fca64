"""Finds out what kind of game an environment is, by making a few random moves in it."""

import contextlib
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from ....core.errors import InputError, explained
from ....core.processes.heartbeat import Heartbeat
from ....policy.rules import RandomPlayer
from ....policy.spaces import Space, Spaces, action_layout, may_be_large, observation_size
from ....policy.spaces.masks import KEY
from ....policy.spaces.reading import keys_of
from ....replay.columns import GOES_ON
from ..game import MAX_AGENTS, Game
from ..reading.info import InfoLog
from .match import Match
from .tables import Table, Turn, TurnBasedTable, table_of

# Masks show only in play. A few whole games also show whether one's gain is another's loss.
_MOST_STEPS, _MOST_GAMES = 100, 5


class _RandomMatch(Match):
    """A match of random moves. It notes who has acted, who had a mask, and what each was given."""

    def __init__(self, table: Table, heartbeat: Heartbeat) -> None:
        self.spaces, rng = _declared_spaces(table.env, table.name), np.random.default_rng(0)
        super().__init__(table, self.spaces, heartbeat, InfoLog((), np.zeros((1, 0))))
        self._players = {agent: RandomPlayer(own, rng) for agent, own in self.spaces.items()}
        self.acted, self.masked = set[str](), set[str]()

    def on_turn(self, agent: str, turn: Turn, reward: float) -> None:
        if turn.end == GOES_ON:
            self.acted.add(agent)
            self.masked |= set() if turn.mask is None else {agent}
            self.spaces[agent] = _as_given(self.spaces[agent], turn.obs)
            self.moves[turn.agent] = self._players[agent].act(turn.obs, turn.mask, turn.agent)


def probe(env: Any, name: str, central_critic: bool, heartbeat: Heartbeat) -> Game:
    """Describe a game from a few random moves. Its agents are not yet grouped into teams."""
    try:
        return _probe(table_of(env, name), central_critic, heartbeat)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed in its first random moves: {explained(error)}") from error


def _probe(table: Table, central_critic: bool, heartbeat: Heartbeat) -> Game:
    match, ended = _RandomMatch(table, heartbeat), list[list[float]]()
    match.begin(table.reset(0))
    state = _state_of(table.env) if central_critic else None
    for _ in range(_MOST_STEPS - 1):
        if match.moves:
            match.step()
        else:
            match.begin(table.reset())
        if not match.moves:
            ended.append(list(match.returns.values()))
        if len(ended) == _MOST_GAMES:
            break
    declared, acted, masked = match.spaces, match.acted, match.masked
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
    """Each agent's spaces, as the game declares them. Refuses what cannot be trained."""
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
    """An agent's spaces, with the mask added if its observation holds an undeclared one.

    PettingZoo lets a game put an observation in a dict with its mask, and declare it alone.
    """
    observations, actions = declared
    if isinstance(obs, dict) and KEY in obs and not isinstance(observations, spaces.Dict):
        mask = spaces.MultiBinary(action_layout(actions).flags)
        return spaces.Dict(observation=observations, action_mask=mask), actions
    return declared


def _is_wrapped(given: Space, declared: Space) -> bool:
    return isinstance(given, spaces.Dict) and given.get("observation") == declared


def _state_of(env: Any) -> Any:
    """The game's `state()` as an array, or None. In some games, `state` is no method at all."""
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
