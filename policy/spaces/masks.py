"""Action masks as users give them, and as the network takes them: a flag for each of its heads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ...core.errors import InputError
from . import Space, action_layout

KEY = "action_mask"


def can_mask(actions: Space) -> bool:
    """Whether these actions are choices that a mask can forbid."""
    return isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)


class MaskFormat:
    """Reads and checks the masks of one task."""

    def __init__(self, observations: Space, actions: Space) -> None:
        if not can_mask(actions):
            raise InputError(f"Masks are for Discrete and MultiDiscrete actions, not {actions}.")
        self._actions, self._groups = actions, action_layout(actions).groups
        self._starts = np.cumsum(self._groups) - self._groups
        self.size = int(self._groups.sum())
        part = observations.get(KEY) if isinstance(observations, spaces.Dict) else None
        self.in_observation = part is not None
        self._stacked = part is not None and spaces.flatdim(part) > self.size

    def of_observation(self, obs: Mapping[str, Any]) -> Any:
        """The mask in an observation. Of a stack of frames, it is the newest."""
        mask = obs[KEY]
        if self._stacked and isinstance(mask, tuple):
            return [np.atleast_2d(part)[-1] for part in mask]
        return mask[-1] if self._stacked and np.ndim(mask) > 1 else mask

    def flat(self, mask: Any) -> NDArray[Any]:
        """One mask as a vector. It is that already, or has a part for each choice."""
        try:
            if len(mask) == self.size and (row := np.asarray(mask)).shape == (self.size,):
                if row.dtype.kind in "biuf":
                    return row
            elif (parts := self._parts(mask)) and list(map(len, parts)) == self._groups.tolist():
                return np.concatenate(parts)
        except (TypeError, ValueError):
            pass
        each = ", or a part for each choice" if len(self._groups) > 1 else ""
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

    def _parts(self, mask: Any) -> list[NDArray[Any]]:
        if isinstance(mask, str) or not len(mask):
            raise TypeError
        if all(np.isscalar(flag) for flag in mask):
            return [np.array(mask, np.float32)]
        return [vector for part in mask for vector in self._parts(part)]
