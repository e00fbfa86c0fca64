"""Who acts in each episode: one policy or rule, or two that take turns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...policy.policy import Policy
from ...policy.rules import AnyPolicy, Player, player_of
from ...policy.spaces import Spaces
from ...policy.stored import StoredPolicies


class Alternation(NamedTuple):
    """Two players that share one environment. Each pair of episodes has one for each."""

    players: Sequence[AnyPolicy]
    gets_masks: Sequence[bool]  # for each player
    order: Sequence[int]  # for each episode, its player's index


def round_of(who: AnyPolicy | Alternation, episode: int) -> int:
    """The round of an episode. A round's episodes share random streams and, in a game, a side."""
    return episode // len(who.players) if isinstance(who, Alternation) else episode


def players_of(
    who: AnyPolicy | Alternation,
    spaces: Spaces,
    agent: str | None,
    sampler: np.random.Generator | None,
    rng: np.random.Generator,
) -> Callable[[int], Player]:
    """A function from an episode's number to a new player. `rng` is for the random player."""
    if isinstance(who, Alternation):
        each = [players_of(own, spaces, agent, sampler, rng) for own in who.players]

        def in_turn(episode: int) -> Player:
            player = each[index := who.order[episode]](episode)
            return player if who.gets_masks[index] else _WithoutMasks(player)

        return in_turn
    if isinstance(who, StoredPolicies):
        # A policy that was loaded for one agent, or for none, is scored as it would act.
        policy = Policy(who.for_agent(agent if who.policies[0].seat is None else None))
        flags = who.for_agent(agent).network.head.flags
        all_legal = np.ones(flags, np.uint8) if flags else None
        return lambda _: _PolicyPlayer(policy, all_legal, sampler)
    new_player = player_of(who, spaces, rng)
    return lambda _: new_player()


class _PolicyPlayer:
    def __init__(self, policy: Policy, all_legal: Any, sampler: np.random.Generator | None) -> None:
        self._agent, self._sampler, self._all_legal = policy.episode(), sampler, all_legal

    def act(self, obs: Any, mask: Any, agent: Any) -> Any:
        if self._all_legal is None or mask is None:
            mask = self._all_legal
        return self._agent.act(obs, mask, sample=bool(self._sampler), rng=self._sampler)


class _WithoutMasks(NamedTuple):
    player: Player

    def act(self, obs: Any, mask: Any, agent: Any) -> Any:
        return self.player.act(obs, None, agent)
