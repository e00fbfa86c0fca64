"""What an actor needs of its batch of environments, whatever their kind."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core.arrays import Doubles
from ...replay.columns import Steps
from ..acting.lanes import EPISODES
from .pace import Growth, Overlap, Pace

if TYPE_CHECKING:  # an environment's worker imports this file, and does without numba
    from ..acting.agents import Agent


class CallError(Exception):
    """An environment's method has raised in another process. The text describes that error."""


class Handover(NamedTuple):
    """A running environment that one collector leaves to another, to overlap it with more."""

    link: int  # the descriptors that lead to its process
    lifeline: int
    lane_states: Sequence[Any]  # the agent's, for its episode
    pace: Pace
    calls: Sequence[tuple[Any, ...]]  # that it has had


class Envs(abc.ABC):
    """A batch of environments. It writes what they return to the `Lanes` that it was made with."""

    saved_arrays: tuple[Any, ...] = ()  # the batch's whole state, if that can be saved
    # For each step of the last rollout that an earlier version chose: that version.
    late: Sequence[int] = ()
    restarts = 0  # of single environments, so far

    @abc.abstractmethod
    def unroll(self, agent: "Agent") -> None:
        """Step the environments until the agent's rollout is full.

        Games also fill the rollouts of the further agents that they were made with.
        """

    def episodes(self, agent: "Agent") -> Doubles:
        """A table of the episodes that ended in the last rollout."""
        return agent.rollout.episodes[: agent.rollout.counts[EPISODES]]

    @abc.abstractmethod
    def restart(self) -> None:
        """Start a new episode in every lane."""

    @abc.abstractmethod
    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Call a method of each environment, found through its wrappers."""

    def resize(self, count: int, overlap: Overlap | None, growth: Growth | None) -> None:
        """Add environments until there are `count`. Only separate environments can be added."""
        raise NotImplementedError

    def pace(self) -> Pace | None:
        """What a step costs, if that is being measured."""
        return None

    def may_wait(self) -> bool:
        """Whether steps have waited, but too seldom for the `pace` to show it."""
        return False

    @property
    def is_translated(self) -> bool:
        """Whether a translation of the environments has their state, and plays the rollouts."""
        return False

    @property
    def is_compiling(self) -> bool:
        """Whether Python steps the environments only because their translation is not ready."""
        return False

    def relabelled(self) -> Sequence[Steps]:
        """The steps that hindsight has made since the last call."""
        return ()

    @abc.abstractmethod
    def notices(self) -> list[str]:
        """The warnings for the user so far. The supervisor shows each once."""

    @abc.abstractmethod
    def close(self) -> None:
        """Close the environments that have been made."""
