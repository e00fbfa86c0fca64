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
    return any(not isinstance(leaf.space, spaces.Box) for leaf in leaves_of(actions))


def row_of(masks: Any, row: int) -> Any:
    """Take one environment's mask out of a vector environment's, which is batched by leaf."""
    if isinstance(masks, Mapping):  # `info` notes under "_key" which rows have the key
        kept = (key for key in masks if not (str(key).startswith("_") and key[1:] in masks))
        return {key: row_of(masks[key], row) for key in kept}
    if isinstance(masks, tuple):
        return tuple(row_of(member, row) for member in masks)
    return None if masks is None else masks[row]


class MaskFormat:
    """Reads and checks the masks of one task."""

    def __init__(self, observations: Space, actions: Space) -> None:
        if not can_mask(actions):
            raise InputError(f"Masks are for discrete actions, but {actions} has none.")
        self._actions, layout = actions, action_layout(actions)
        self._groups, self._starts, self.size = layout.groups, layout.first_flags, layout.flags
        self._leaf_formats: dict[int, MaskFormat] = {}
        space = observations.get(KEY) if isinstance(observations, spaces.Dict) else None
        self._leaf = Leaf((KEY,), observations if space is None else space)
        self.in_observation = space is not None
        self._stacked = space is not None and spaces.flatdim(space) > self.size

    def of_observation(self, obs: Mapping[str, Any]) -> Any:
        """The mask that an observation holds. If frames are stacked, it is the newest frame's."""
        mask = self._leaf.of(obs)
        if self._is_structured(mask):  # each of its leaves is seen to in turn
            return mask
        if self._stacked and isinstance(mask, tuple):
            return [np.atleast_2d(choice)[-1] for choice in mask]
        return mask[-1] if self._stacked and np.ndim(mask) > 1 else mask

    def flat(self, mask: Any) -> NDArray[Any]:
        """Convert one mask to a vector of flags. It may be one already, or be split by choice."""
        if self._is_structured(mask):
            return np.concatenate(self._leaf_vectors(self._actions, mask))
        try:
            if len(mask) == self.size and (row := np.asarray(mask)).shape == (self.size,):
                if row.dtype.kind in "biuf":
                    return row
            elif list(map(len, vectors := self._choice_vectors(mask))) == self._groups.tolist():
                return np.concatenate(vectors)
        except (TypeError, ValueError):
            pass
        each = ", or a part for each choice" if len(self._groups) > 1 else ""
        each = ", or has the structure of the space" if is_nested(self._actions) else each
        raise InputError(
            f"The action mask {mask!r:.200} has the wrong shape. For {self._actions} it holds "
            f"{self.size} flags in a row{each}."
        )

    def check(self, masks: NDArray[Any]) -> None:
        """Refuse flat masks that hold anything but 0 and 1, or that leave no legal action."""
        if (odd := (masks != 0) & (masks != 1)).any():
            raise InputError(
                f"An action mask holds {masks[odd][0]}. Write 1 or True for a legal action, and 0 "
                "or False for an illegal one."
            )
        self.check_legal(masks)

    def check_legal(self, masks: NDArray[Any]) -> None:
        """Refuse flat masks that leave some choice without a legal option."""
        if len(masks) and not (legal := np.maximum.reduceat(masks, self._starts, axis=1)).all():
            where = f" in choice {np.argwhere(legal == 0)[0, 1]}" if len(self._groups) > 1 else ""
            raise InputError(
                f"An action mask leaves no legal action{where}. End the episode in such a state, "
                "or allow an action that does nothing."
            )

    def first_legal(self, mask: NDArray[Any]) -> list[int]:
        """The first legal option of each choice, under one flat mask."""
        return [int(flags.argmax()) for flags in np.split(mask, self._starts[1:])]

    def _is_structured(self, mask: Any) -> bool:
        """Whether a mask mirrors the Dict or Tuple of the actions, and is not flat."""
        listed = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
        return is_nested(self._actions) and (listed or isinstance(mask, Mapping))

    def _leaf_vectors(self, space: Space, mask: Any) -> list[NDArray[Any]]:
        """Each leaf's flags in a structured mask. A missing or None leaf allows everything."""
        if isinstance(space, spaces.Box):
            return []
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            leaf = self._leaf_formats.get(id(space)) or MaskFormat(space, space)
            self._leaf_formats[id(space)] = leaf
            if mask is None:
                return [np.ones(leaf.size)]
            stacked = self.in_observation and isinstance(mask, np.ndarray) and mask.size > leaf.size
            return [leaf.flat(mask[-1] if stacked else mask)]
        members = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        given = dict(enumerate(mask)) if isinstance(mask, tuple | list) else mask
        given = {} if mask is None else given
        is_complete = isinstance(given, dict) and len(given) == len(members)
        if not (
            (is_complete or isinstance(mask, Mapping | None)) and given.keys() <= members.keys()
        ):
            raise InputError(f"The action mask {mask!r:.200} lacks the structure of {space}.")
        return [row for key in members for row in self._leaf_vectors(members[key], given.get(key))]

    def _choice_vectors(self, mask: Any) -> list[NDArray[Any]]:
        """The innermost sequences of a nested mask, each as one choice's flags."""
        if isinstance(mask, str) or not len(mask):
            raise TypeError
        if all(np.isscalar(flag) for flag in mask):
            return [np.array(mask, np.float32)]
        return [vector for item in mask for vector in self._choice_vectors(item)]
