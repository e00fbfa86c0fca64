"""Actions in their space's own structure, to and from commands: a row of numbers for each."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ...core.arrays import Doubles
from . import Space, is_nested
from .reading import Part, parts_of


class ActionPart(NamedTuple):
    """A leaf of an action space, and where its numbers lie."""

    part: Part
    columns: slice  # of a command
    among: slice  # all choices or, for a Box, all quantities

    @property
    def is_box(self) -> bool:
        """Whether it holds quantities, and not choices."""
        return isinstance(self.part.space, spaces.Box)


def action_parts(space: Space) -> Iterator[ActionPart]:
    """In the order of the space."""
    start, counted = 0, {True: 0, False: 0}
    for part in parts_of(space):
        size, box = math.prod(part.space.shape or ()), isinstance(part.space, spaces.Box)
        yield ActionPart(part, slice(start, start + size), slice(counted[box], counted[box] + size))
        start, counted[box] = start + size, counted[box] + size


def nest(space: Space, leaves: Iterator[Any]) -> Any:
    """The next values, in the space's dicts and tuples."""
    if isinstance(space, spaces.Dict):
        return {key: nest(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(part, leaves) for part in space)
    return next(leaves)


def to_batch(space: Space, commands: Doubles) -> Any:
    """As a vector environment takes them: each leaf is a new array, with a row for each command."""
    return nest(space, iter(_leaf_arrays(space, commands)))


def to_actions(space: Space, commands: Doubles) -> Any:
    """An action for each command, in a new array or list."""
    if isinstance(space, spaces.Discrete):
        return list(commands[:, 0].astype(space.dtype))
    if not is_nested(space):
        return _typed(space, commands)
    # A scalar Box holds arrays with no axis, and not NumPy scalars.
    leaves = [
        map(np.asarray, rows) if isinstance(part.space, spaces.Box) else rows
        for part, rows in zip(parts_of(space), _leaf_arrays(space, commands), strict=True)
    ]
    return [nest(space, iter(row)) for row in zip(*leaves, strict=True)]


def commands_of(space: Space, batch: Any, count: int = 1) -> Doubles:
    """From a batch of so many actions, or from one."""
    parts = [np.reshape(part.of(batch), (count, -1)) for part in parts_of(space)]
    return np.hstack(parts, dtype=np.float64)


def _leaf_arrays(space: Space, commands: Doubles) -> list[Any]:
    return [_typed(leaf.part.space, commands[:, leaf.columns]) for leaf in action_parts(space)]


def _typed(leaf: Space, commands: Doubles) -> Any:
    if np.dtype(leaf.dtype).kind != "f":
        commands = commands.round()
    return commands.astype(leaf.dtype).reshape(len(commands), *(leaf.shape or ()))
