"""Converts actions between their space's structure and commands, which are flat rows of numbers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ...core.arrays import Doubles
from . import Space, is_nested, leaves_of, nest


class ActionLeaf(NamedTuple):
    """A leaf of an action space, and where its numbers lie."""

    key: str  # see `Leaf.key`
    space: Space
    columns: slice  # its place in a command
    indices: slice  # its place among all choices or, for a Box, among all quantities

    @property
    def is_box(self) -> bool:
        """Whether the leaf holds quantities, and not choices."""
        return isinstance(self.space, spaces.Box)


def action_leaves(space: Space) -> Iterator[ActionLeaf]:
    """The leaves of an action space, in the space's order."""
    start, counted = 0, {True: 0, False: 0}
    for leaf in leaves_of(space):
        size, is_box = math.prod(leaf.space.shape or ()), isinstance(leaf.space, spaces.Box)
        indices = slice(counted[is_box], counted[is_box] + size)
        yield ActionLeaf(leaf.key, leaf.space, slice(start, start + size), indices)
        start, counted[is_box] = start + size, indices.stop


def to_batch(space: Space, commands: Doubles) -> Any:
    """Convert commands to a vector environment's batch of actions, a new array for each leaf."""
    return nest(space, iter(_leaf_arrays(space, commands)))


def to_actions(space: Space, commands: Doubles) -> Any:
    """Convert each command to an action. Returns them in a new array or list."""
    if isinstance(space, spaces.Discrete):
        return list(commands[:, 0].astype(space.dtype))
    if not is_nested(space):
        return _typed(space, commands)
    # A scalar Box holds arrays with no axis, and not NumPy scalars.
    leaves = [
        map(np.asarray, rows) if isinstance(leaf.space, spaces.Box) else rows
        for leaf, rows in zip(leaves_of(space), _leaf_arrays(space, commands), strict=True)
    ]
    return [nest(space, iter(row)) for row in zip(*leaves, strict=True)]


def action_reader(space: Space, commands: Doubles) -> Callable[[int], Iterable[Any]]:
    """A function that does `to_actions` for the first `n` rows of a buffer that is used again."""
    if isinstance(space, spaces.Discrete):
        # NumPy's scalars are slow to make, and cannot be changed, so each is made once.
        scalar, choices = functools.cache(np.dtype(space.dtype).type), commands[:, 0].data
        return lambda n: map(scalar, choices[:n])
    if is_nested(space):
        return lambda n: to_actions(space, commands[:n])
    # An array's own iterator ends by raising an error, whose message takes a microsecond.
    return lambda n: itertools.islice(_typed(space, commands[:n]), n)


def commands_of(space: Space, batch: Any, count: int = 1) -> Doubles:
    """Convert a batch of `count` actions, or a single action, to commands."""
    columns = [np.reshape(leaf.of(batch), (count, -1)) for leaf in leaves_of(space)]
    return np.hstack(columns, dtype=np.float64)


def _leaf_arrays(space: Space, commands: Doubles) -> list[Any]:
    return [_typed(leaf.space, commands[:, leaf.columns]) for leaf in action_leaves(space)]


def _typed(leaf: Space, commands: Doubles) -> Any:
    """Convert a leaf's columns of some commands to its dtype and shape."""
    if np.dtype(leaf.dtype).kind != "f":
        commands = commands.round()
    return commands.astype(leaf.dtype).reshape(len(commands), *(leaf.shape or ()))
