"""What a network is given beside an agent's own observation, in a game of several agents."""

from typing import Any

from gymnasium import spaces

from . import Space


def inputs_of(own: Space, sharers: int, state: Space | None) -> Space:
    """The observation, the agent's seat among the policy's `sharers`, and the game's state.

    The last seat stands for an agent that is not told which one it is.
    """
    joined: Any = joined_input(own, spaces.Discrete(sharers + 1) if sharers > 1 else None, state)
    return own if joined is own else spaces.Tuple(joined)


def joined_input(obs: Any, seat: Any, state: Any) -> Any:
    """A value of such a space. The seat and the state may each be None."""
    more = [part for part in (seat, state) if part is not None]
    return (obs, *more) if more else obs
