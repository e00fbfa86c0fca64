"""What a network is given beside an agent's own observation, in a game of several agents."""

from typing import Any

from gymnasium import spaces

from . import Space


def inputs_of(own: Space, sharers: int, state: Space | None) -> Space:
    """The space of a network's input: observation, seat among the `sharers`, and game state.

    The last seat stands for an agent that is not told which one it is.
    """
    joined: Any = joined_input(own, spaces.Discrete(sharers + 1) if sharers > 1 else None, state)
    return own if joined is own else spaces.Tuple(joined)


def joined_input(obs: Any, seat: Any, state: Any) -> Any:
    """Join the values for a space made by `inputs_of`. The seat and the state may be None."""
    more = [extra for extra in (seat, state) if extra is not None]
    return (obs, *more) if more else obs
