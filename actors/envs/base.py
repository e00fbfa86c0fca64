"""What an actor needs of its batch of environments, whatever their kind."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...core.arrays import Doubles
from ...replay.columns import Steps
from ..acting.lanes import EPISODES
from .pace import Pace

if TYPE_CHECKING:  # an environment's worker imports this file, and does without numba
    from ..acting.agents import Agent


class Envs(abc.ABC):
    """It writes to the `Lanes` that it was made with."""

    saved_arrays: tuple[Any, ...] = ()  # its whole state, if that can be saved
    # Of each step in the last rollout that an earlier version chose: that version.
    late: Sequence[int] = ()
    restarts = 0  # of single environments, so far

    @abc.abstractmethod
    def unroll(self, agent: "Agent") -> None:
        """Fill the agent's rollout. Every call must bring the same agent.

        Games also fill those of the further agents that they were made with.
        """

    def episodes(self, agent: "Agent") -> Doubles:
        """A table of those that ended in the last rollout."""
        return agent.rollout.episodes[: agent.rollout.counts[EPISODES]]

    @abc.abstractmethod
    def restart(self) -> None:
        """Start a new episode in every lane."""

    @abc.abstractmethod
    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Call a method of each environment, found through its wrappers."""

    def pace(self) -> Pace | None:
        """What their steps cost, if that is being measured."""
        return None

    def relabelled(self) -> Sequence[Steps]:
        """The steps that hindsight has made since the last call."""
        return ()

    @abc.abstractmethod
    def notices(self) -> list[str]:
        """What the user should be told, once."""

    @abc.abstractmethod
    def close(self) -> None:
        """Close those that have been made."""
