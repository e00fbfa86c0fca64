"""One PettingZoo environment, parallel or turn-based, as a stream of turns."""

import abc
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ....core.errors import InputError
from ....policy.spaces.masks import KEY
from ....replay.columns import CUT, GOES_ON, TERMINATED

_MOST_EMPTY_GAMES = 1000


class Turn(NamedTuple):
    """What a game gives one agent. Unless `end` ends its episode, the agent must act next."""

    agent: Any
    obs: Any  # None after a termination
    reward: Any  # all that it has earned since its last turn
    end: int
    info: Any
    from_reset: bool = False  # no step has written that info, so it is no part of the figures

    @property
    def mask(self) -> Any:
        """The agent's legal actions, or None if the game does not give them."""
        if isinstance(self.obs, dict) and KEY in self.obs:
            return self.obs[KEY]
        return self.info.get(KEY) if self.info else None


def table_of(env: Any, name: str) -> "Table":
    """The table for a PettingZoo environment, turn-based or parallel."""
    turn_based = isinstance(env, sys.modules["pettingzoo"].AECEnv)
    return (TurnBasedTable if turn_based else ParallelTable)(env, name)


def without_checks(env: Any, masked: bool) -> Any:
    """Take off the outer wrappers that only check moves, and can cost more than the game."""
    from pettingzoo.utils import conversions, wrappers

    checks = [wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper]
    if masked:
        checks.append(wrappers.TerminateIllegalWrapper)
    if type(env) is conversions.aec_to_parallel_wrapper:
        env.aec_env = without_checks(env.aec_env, masked)
    return without_checks(env.env, masked) if type(env) in checks else env


class Table(abc.ABC):
    """Gives a game's turns. Read each before taking the next, since a game may reuse its arrays.

    The game is over when a step has left nobody `waiting`.
    """

    def __init__(self, env: Any, name: str) -> None:
        self.env, self.name = env, name
        self.waiting: list[Any] = []  # the agents that must act

    def reset(self, seed: int | None = None) -> Iterator[Turn]:
        """Start a game, and yield its first turns."""
        for _ in range(_MOST_EMPTY_GAMES):
            self.waiting = []
            yield from self._reset(seed)
            if self.waiting:
                return
            seed = None
        raise InputError(
            f"{self.name} has no agent that can act after a reset. Have `reset` set `agents` to a "
            "new list."
        )

    def step(self, actions: Mapping[Any, Any]) -> Iterator[Turn]:
        """Make the waiting agents' moves, in the game's own order, and yield the next turns."""
        ordered, self.waiting = {agent: actions[agent] for agent in self.waiting}, []
        return self._step(ordered)

    @abc.abstractmethod
    def observations(self) -> Iterator[tuple[Any, Any]]:
        """Each agent that is in the game, with what it sees now."""

    @abc.abstractmethod
    def _reset(self, seed: int | None) -> Iterator[Turn]: ...

    @abc.abstractmethod
    def _step(self, actions: Mapping[Any, Any]) -> Iterator[Turn]: ...


class TurnBasedTable(Table):
    """A game in which one agent acts at a time: PettingZoo's agent-environment cycle."""

    def observations(self) -> Iterator[tuple[Any, Any]]:
        return ((agent, self.env.observe(agent)) for agent in self.env.agents)

    def _reset(self, seed: int | None) -> Iterator[Turn]:
        self.env.reset(seed=seed)
        self._playing: dict[Any, None] = {}
        # An agent's first turn may come after other moves, and still show the reset's info.
        self._reset_infos = {agent: (x, dict(x or {})) for agent, x in self.env.infos.items()}
        return self._turns()

    def _step(self, actions: Mapping[Any, Any]) -> Iterator[Turn]:
        [action] = actions.values()
        self.env.step(action)
        return self._turns()

    def _turns(self) -> Iterator[Turn]:
        """Yield the last turn of each agent that has ended, and then that of the next to act."""
        env, gone = self.env, set()
        while env.agents:
            agent = env.agent_selection
            obs, reward, terminated, truncated, info = env.last(not env.terminations[agent])
            end = TERMINATED if terminated else CUT if truncated else GOES_ON
            if end == GOES_ON:
                self.waiting, self._playing[agent] = [agent], None
            elif agent in gone:
                raise InputError(
                    f"{self.name} keeps selecting {agent} after its end. Have its `step` return "
                    "`self._was_dead_step(action)` for an agent that has ended."
                )
            else:
                gone.add(agent)
                self._playing.pop(agent, None)
            yield Turn(agent, obs, reward, end, info, self._is_from_reset(agent, info))
            if end == GOES_ON:
                return
            env.step(None)
        for agent in self._playing:  # the game has dropped them without a last turn
            yield Turn(agent, None, env._cumulative_rewards.get(agent, 0), TERMINATED, {})

    def _is_from_reset(self, agent: Any, info: Any) -> bool:
        original, entries = self._reset_infos.pop(agent, (None, {}))
        if not info or info is not original:
            return False
        return all(name in entries and entries[name] is value for name, value in info.items())


class ParallelTable(Table):
    """A game in which all agents that are in play act at once."""

    def observations(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._seen.items())

    def _reset(self, seed: int | None) -> Iterator[Turn]:
        obs, infos = self._checked(self.env.reset(seed=seed), "reset", "observations", "infos")
        return self._turns((), obs, {}, {}, {}, infos)

    def _step(self, actions: Mapping[Any, Any]) -> Iterator[Turn]:
        acted = list(actions)  # the game may change the dict
        names = "observations", "rewards", "terminations", "truncations", "infos"
        return self._turns(acted, *self._checked(self.env.step(actions), "step", *names))

    def _turns(self, acted: Any, *result: Any) -> Iterator[Turn]:
        obs, rewards, terminations, truncations, infos = result
        self._seen: Mapping[Any, Any] = obs
        present = dict.fromkeys(self.env.agents)
        for agent in dict.fromkeys([*present, *acted, *rewards]):
            seen, end = obs.get(agent), GOES_ON
            if terminations.get(agent):
                seen, end = None, TERMINATED
            elif truncations.get(agent) or agent not in present:
                end = TERMINATED if seen is None else CUT
            elif seen is None:
                raise InputError(f"{self.name} has {agent} in play, but gave it no observation.")
            else:
                self.waiting.append(agent)
            yield Turn(agent, seen, rewards.get(agent, 0), end, infos.get(agent), not acted)

    def _checked(self, result: Any, method: str, *names: str) -> Any:
        parts = result if isinstance(result, tuple | list) else [result]
        if len(parts) != len(names) or not all(isinstance(x, dict | Mapping) for x in parts):
            raise InputError(
                f"{self.name} breaks PettingZoo's parallel API. Its `{method}` must return "
                f"({', '.join(names)}), each a dict by agent, but gave "
                f"({', '.join(type(part).__name__ for part in parts):.100})."
            )
        return result
