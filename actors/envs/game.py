"""What a run must know about a game: its agents, and which of them share a policy."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core.errors import InputError
from ...policy.spaces import Space, Spaces, check_alike
from ...policy.spaces.masks import can_mask
from ...policy.spaces.seats import inputs_of

MAX_AGENTS, MAX_POLICIES = 1000, 100


class Team(NamedTuple):
    """The agents that share a policy, and their spaces."""

    agents: tuple[str, ...]
    observation_space: Space
    action_space: Space


@dataclasses.dataclass(frozen=True)
class Game:
    """A game's agents, their spaces and their teams. An agent's name is its id as text."""

    spaces: Mapping[str, Spaces]  # by name, in the order of `possible_agents`
    turn_based: bool
    # These three are what a few random moves have shown.
    offers_masks: bool
    maskless: frozenset[str]  # the agents that acted without any
    seems_zero_sum: bool
    teams: tuple[Team, ...] = ()
    sides: tuple[tuple[str, ...], ...] = ()  # the agents that win or lose together
    state: Space | None = None  # what a central critic sees
    has_state: bool = False  # the critic sees the game's `state()`, and not all observations

    @property
    def agents(self) -> tuple[str, ...]:
        """The names of all agents that may ever take part."""
        return tuple(self.spaces)

    @property
    def can_mask(self) -> bool:
        """Whether any agent has choices to forbid."""
        return any(can_mask(actions) for _, actions in self.spaces.values())

    def inputs(self, team: Team) -> Space:
        """The space of a team's network inputs: the observation, any seat and any state."""
        return inputs_of(team.observation_space, len(team.agents), self.state)

    def has_masks(self, agents: Sequence[str]) -> bool:
        """Whether the policy of these agents uses action masks, in a run that uses any."""
        left_out = self.offers_masks and self.maskless.issuperset(agents)
        return can_mask(self.spaces[agents[0]][1]) and not left_out

    def grouped(self, policies: Sequence[str]) -> "Game":
        """A copy of the game with the teams that the option `policies` asks for."""
        roles = sides = _groups({agent: role_of(agent) for agent in self.agents})
        match list(policies):
            case ["auto"]:
                groups = [alike for role in roles for alike in self._by_spaces(role)]
            case ["shared"]:
                groups = [self.agents]
            case ["separate"]:
                groups = [(agent,) for agent in self.agents]
            case _:
                groups = sides = self._by_prefix(policies)
        if len(groups) > MAX_POLICIES:
            raise InputError(
                f"That would be {len(groups)} policies, and the limit is {MAX_POLICIES}. Let "
                "agents share them: give --policies shared, or the prefixes of their names."
            )
        sides = sides if len(sides) > 1 else [(agent,) for agent in self.agents]
        return dataclasses.replace(self, teams=tuple(map(self._team, groups)), sides=tuple(sides))

    def _team(self, agents: tuple[str, ...]) -> Team:
        first = agents[0]
        for agent in agents[1:]:
            try:
                self._check_alike(agent, first)
            except InputError as error:
                raise InputError(
                    f"{error} So they cannot share a policy. Leave out --policies, or pad their "
                    "spaces with --wrapper supersuit:pad_observations_v0 or pad_action_space_v0."
                ) from None
        return Team(agents, *self.spaces[first])

    def _check_alike(self, agent: str, other: str) -> None:
        own, theirs = self.spaces[agent], self.spaces[other]
        check_alike(agent, own, other, theirs)
        if own[0].dtype != theirs[0].dtype:
            raise InputError(f"{agent} observes {own[0].dtype}, and {other} {theirs[0].dtype}.")

    def _by_spaces(self, agents: Sequence[str]) -> list[tuple[str, ...]]:
        """Group agents whose spaces are alike."""
        firsts: dict[str, str] = {}
        for agent in agents:
            for first in dict.fromkeys([*firsts.values(), agent]):
                with contextlib.suppress(InputError):
                    self._check_alike(agent, first)
                    firsts[agent] = first
                    break
        return _groups(firsts)

    def _by_prefix(self, prefixes: Sequence[str]) -> list[tuple[str, ...]]:
        """Group the agents by the longest of these prefixes that each one's name has."""
        found = {a: max(filter(a.startswith, prefixes), key=len, default="") for a in self.agents}
        left = [agent for agent, prefix in found.items() if not prefix]
        unused = [prefix for prefix in prefixes if prefix not in found.values()]
        if left or unused:
            fault = f"No agent is left for {unused[0]!r}" if unused else f"No prefix fits {left[0]}"
            raise InputError(
                f"{fault}. --policies takes shared, separate, or prefixes that together cover "
                f"the agents: {', '.join(self.agents):.300}."
            )
        return _groups(found)


def role_of(agent: str) -> str:
    """An agent's name without the number at its end."""
    return re.sub(r"[\W_]*\d+$", "", agent)


def _groups(keys: Mapping[str, Any]) -> list[tuple[str, ...]]:
    groups: dict[Any, list[str]] = {}
    for agent, key in keys.items():
        groups.setdefault(key, []).append(agent)
    return list(map(tuple, groups.values()))
