"""What an actor does around each step, where its own way of doing that cannot be translated."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ....core.arrays import Doubles
from ....policy.spaces import Space, action_layout, nest
from ....policy.spaces.actions import ActionLeaf, action_leaves
from ....policy.spaces.masks import MaskFormat
from ....policy.spaces.packing import Piece
from .machine.values import Value
from .operations.arrays import Array
from .operations.registry import idiom, primitive
from .syntax.builtins import leave_to_python


def _outline(space: Space, leaves: Any, describe: Callable[[ActionLeaf], Any]) -> Any:
    """A space as nested tuples, which translation unrolls: its class, and its members or leaf."""
    if isinstance(space, spaces.Dict):
        return dict, tuple((key, _outline(x, leaves, describe)) for key, x in space.items())
    if isinstance(space, spaces.Tuple):
        return tuple, tuple((at, _outline(x, leaves, describe)) for at, x in enumerate(space))
    return None, describe(next(leaves))


def action_maker(space: Space, commands: Doubles) -> Callable[[int], Any]:
    """`action_reader`, in a form that can be translated."""

    def describe(leaf: ActionLeaf) -> Any:
        is_scalar = not leaf.space.shape and not (leaf.is_box and leaf.space is not space)
        return leaf.columns, np.dtype(leaf.space.dtype), leaf.space.shape, is_scalar

    outline = _outline(space, action_leaves(space), describe)
    return lambda n: (_action(outline, commands[place]) for place in range(n))


def _action(outline: Any, command: Any) -> Any:
    cls, members = outline
    if cls is dict:
        return {key: _action(member, command) for key, member in members}
    if cls is tuple:
        return tuple(_action(member, command) for _, member in members)
    columns, dtype, shape, is_scalar = members
    numbers = command[columns.start] if is_scalar else command[columns].reshape(shape)
    return (numbers if dtype.kind == "f" else np.rint(numbers)).astype(dtype)


class MaskFlattener:
    """Stands for a `MaskFormat` in translated code. It leaves each odd mask to Python."""

    def __init__(self, given: MaskFormat, actions: Space) -> None:
        self.size, self.of_observation = given.size, given.of_observation
        self._groups = action_layout(actions).groups

        def flags_of(leaf: ActionLeaf) -> int:
            return 0 if leaf.is_box else action_layout(leaf.space).flags

        self._outline = _outline(actions, action_leaves(actions), flags_of)

    def flat(self, mask: Any) -> Any:
        """`MaskFormat.flat`."""
        row = np.ones(self.size, np.float32)
        if _write_flags(self._outline, mask, row, 0) != self.size:
            leave_to_python("an action mask has the wrong shape")
        return row

    def check(self, masks: Any) -> None:
        """`MaskFormat.check`."""
        for mask in masks:
            start = 0
            for options in self._groups:
                legal = 0
                for flag in mask[start : start + options]:
                    if flag != 0 and flag != 1:
                        raise ValueError
                    legal += int(flag)
                if not legal:
                    raise ValueError
                start += int(options)


def _write_flags(outline: Any, mask: Any, row: Any, start: int) -> int:
    """Write the flags of a mask that may mirror its space, and return where they end."""
    cls, members = outline
    is_mirrored = isinstance(mask, Mapping) or (
        isinstance(mask, tuple | list) and not np.isscalar(mask[0])
    )
    if cls is None or not (is_mirrored or mask is None):
        return start + members if mask is None or members == 0 else _write_nested(mask, row, start)
    if isinstance(mask, Mapping) and sum(key in mask for key, _ in members) != len(mask):
        leave_to_python("an action mask has a key that its space lacks")
    for key, member in members:
        own = None if mask is None else mask.get(key) if isinstance(mask, Mapping) else mask[key]
        start = _write_flags(member, own, row, start)
    return start


def _write_nested(mask: Any, row: Any, start: int) -> int:
    if isinstance(mask, np.ndarray) or np.isscalar(mask[0]):
        flags = np.asarray(mask, np.float32).ravel()
        row[start : start + len(flags)] = flags
        return start + len(flags)
    for part in mask:
        start = _write_nested(part, row, start)
    return start


@idiom(MaskFormat._is_structured)
def _is_structured(given: Any, mask: Any) -> bool:
    return isinstance(mask, Mapping)


@idiom(nest)
def _nest(space: Any, values: Any) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _nested(space, list(values)[::-1])
    return next(values)


def _nested(space: Any, left: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(member, left) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(member, left) for member in space.spaces)
    return left.pop()


class PlainPiece(NamedTuple):
    """Stands for a `Piece` in translated code."""

    shape: tuple[int, ...]
    dtype: str
    offset: int
    stop: int
    is_image: bool

    @classmethod
    def all_of(cls, pieces: Sequence[Piece]) -> tuple["PlainPiece", ...]:
        """One for each of these."""
        return tuple(cls(*(getattr(piece, name) for name in cls._fields)) for piece in pieces)

    def of(self, row: Any) -> Any:
        """`Piece.of`, for one row."""
        return _viewed_as(row[self.offset : self.stop], self.dtype)


@primitive()
def _viewed_as(value: Value, name: Value) -> Value:
    """The numbers that some consecutive bytes hold."""
    row, dtype = Array.of(value), np.dtype(name.constant)
    return row._replace(dtype=dtype).reshaped([row.size // dtype.itemsize]).value
