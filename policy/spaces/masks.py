"""Action masks as users give them, and as the network takes them: a flag for each logit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ...core.errors import InputError
from . import Leaf, Space, action_layout, is_nested, leaves_of

KEY = "action_mask"


def can_mask(actions: Space) -> bool:
    """Whether these actions hold choices that a mask can forbid."""
    return any(not isinstance(part.space, spaces.Box) for part in leaves_of(actions))


def row_of(masks: Any, row: int) -> Any:
    """One environment's mask, out of a vector's, which has each part's rows together."""
    if isinstance(masks, Mapping):  # `info` notes under "_key" which rows have the key
        kept = (key for key in masks if not (str(key).startswith("_") and key[1:] in masks))
        return {key: row_of(masks[key], row) for key in kept}
    if isinstance(masks, tuple):
        return tuple(row_of(part, row) for part in masks)
    return None if masks is None else masks[row]


class MaskFormat:
    """Reads and checks the masks of one task."""

    def __init__(self, observations: Space, actions: Space) -> None:
        if not can_mask(actions):
            raise InputError(f"Masks are for discrete actions, but {actions} has none.")
        self._actions, self._groups = actions, action_layout(actions).groups
        self._starts = np.cumsum(self._groups) - self._groups
        self.size = int(self._groups.sum())
        self._leaf_formats: dict[int, MaskFormat] = {}
        part = observations.get(KEY) if isinstance(observations, spaces.Dict) else None
        self._part = Leaf((KEY,), observations if part is None else part)
        self.in_observation = part is not None
        self._stacked = part is not None and spaces.flatdim(part) > self.size

    def of_observation(self, obs: Mapping[str, Any]) -> Any:
        """The mask in an observation. Of a stack of frames, it is the newest."""
        mask = self._part.of(obs)
        if self._is_structured(mask):  # each of its leaves is seen to in turn
            return mask
        if self._stacked and isinstance(mask, tuple):
            return [np.atleast_2d(part)[-1] for part in mask]
        return mask[-1] if self._stacked and np.ndim(mask) > 1 else mask

    def flat(self, mask: Any) -> NDArray[Any]:
        """One mask as a vector. It is that already, or has a part for each choice."""
        if self._is_structured(mask):
            return np.concatenate(self._of_parts(self._actions, mask))
        try:
            if len(mask) == self.size and (row := np.asarray(mask)).shape == (self.size,):
                if row.dtype.kind in "biuf":
                    return row
            elif (parts := self._parts(mask)) and list(map(len, parts)) == self._groups.tolist():
                return np.concatenate(parts)
        except (TypeError, ValueError):
            pass
        each = ", or a part for each choice" if len(self._groups) > 1 else ""
        each = ", or has the structure of the space" if is_nested(self._actions) else each
        raise InputError(
            f"The action mask {mask!r:.200} has the wrong shape. For {self._actions} it holds "
            f"{self.size} flags in a row{each}."
        )

    def check(self, masks: NDArray[Any]) -> None:
        """Refuse rows that are no flags, or that leave nothing to choose."""
        if (odd := (masks != 0) & (masks != 1)).any():
            raise InputError(
                f"An action mask holds {masks[odd][0]}. Write 1 or True for a legal action, and 0 "
                "or False for an illegal one."
            )
        self.check_legal(masks)

    def check_legal(self, masks: NDArray[Any]) -> None:
        """Refuse rows that leave nothing to choose."""
        if len(masks) and not (legal := np.maximum.reduceat(masks, self._starts, axis=1)).all():
            part = f" in choice {np.argwhere(legal == 0)[0, 1]}" if len(self._groups) > 1 else ""
            raise InputError(
                f"An action mask leaves no legal action{part}. End the episode in such a state, "
                "or allow an action that does nothing."
            )

    def first_legal(self, mask: NDArray[Any]) -> list[int]:
        """An index for each choice."""
        return [int(part.argmax()) for part in np.split(mask, self._starts[1:])]

    def _is_structured(self, mask: Any) -> bool:
        listed = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
        return is_nested(self._actions) and (listed or isinstance(mask, Mapping))

    def _of_parts(self, space: Space, mask: Any) -> list[NDArray[Any]]:
        """A part that is left out, or None, has every action legal."""
        if isinstance(space, spaces.Box):
            return []
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            leaf = self._leaf_formats.get(id(space)) or MaskFormat(space, space)
            self._leaf_formats[id(space)] = leaf
            return [
                np.ones(leaf.size) if mask is None else leaf.flat(self._newest(mask, leaf.size))
            ]
        parts = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        given = dict(enumerate(mask)) if isinstance(mask, tuple | list) else mask
        given = {} if mask is None else given
        whole = isinstance(mask, Mapping | None) or (
            isinstance(given, dict) and len(given) == len(parts)
        )
        if not (whole and given.keys() <= parts.keys()):
            raise InputError(f"The action mask {mask!r:.200} lacks the structure of {space}.")
        return [row for key, part in parts.items() for row in self._of_parts(part, given.get(key))]

    def _newest(self, mask: Any, size: int) -> Any:
        stacked = self.in_observation and isinstance(mask, np.ndarray) and mask.size > size
        return mask[-1] if stacked else mask

    def _parts(self, mask: Any) -> list[NDArray[Any]]:
        if isinstance(mask, str) or not len(mask):
            raise TypeError
        if all(np.isscalar(flag) for flag in mask):
            return [np.array(mask, np.float32)]
        return [vector for part in mask for vector in self._parts(part)]
