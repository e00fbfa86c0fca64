"""Finds an environment's action masks, wherever it keeps them."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ....core.arrays import Bytes
from ....core.errors import InputError
from ....policy.spaces import Spaces
from ....policy.spaces.masks import KEY, MaskFormat

OBSERVATION, INFO, METHOD = f"its observation's {KEY!r}", f"its info's {KEY!r}", "action_masks()"


def unused_mask(name: str, place: str) -> str:
    """The notice for an action mask that the environment offers and the run does not use."""
    return f"{name} offers an action mask, in {place}. To heed it, give --action-mask."


def ask_mask(env: Any) -> Any:
    """The mask from an environment's `action_masks`, which may be a method or an attribute."""
    found = env.get_wrapper_attr("action_masks")
    return found() if callable(found) else found


class MaskReader:
    """Fills the masks of a batch of environments. The first reset shows where they come from."""

    def __init__(self, spaces: Spaces, masks: Bytes) -> None:
        self.format, self._masks = MaskFormat(*spaces), masks
        self._given = np.ones(masks.shape, np.float32)  # as they came, to be checked together
        self.place: str | None = None

    def find(self, info: Any, has_method: Callable[[], bool]) -> None:
        """Work out from the first reset's `info` where the environment keeps its masks."""
        if self.format.in_observation:
            self.place = OBSERVATION
        elif isinstance(info, Mapping) and KEY in info:
            self.place = INFO
        elif has_method():
            self.place = METHOD

    def read(self, lane: int, obs: Any, info: Any, method: Callable[[int], Any]) -> None:
        """Read the mask that goes with a lane's observation. `method(lane)` asks for one."""
        self._given[lane] = self._mask_of(lane, obs, info, method)

    def final(self, lane: int, obs: Any, info: Any, method: Callable[[int], Any]) -> Any:
        """The mask of an episode's last observation. Without a usable one, all count as legal."""
        with contextlib.suppress(Exception):  # an environment owes none once its episode is over
            self.format.check((mask := self._mask_of(lane, obs, info, method))[None])
            return mask
        return 1

    def commit(self) -> None:
        """Check the masks that were read, and write them to the lanes."""
        self.format.check(self._given)
        self._masks[:] = self._given

    def _mask_of(self, lane: int, obs: Any, info: Any, method: Callable[[int], Any]) -> Any:
        if self.place is METHOD:
            mask = method(lane)
        elif self.place is OBSERVATION:
            mask = self.format.of_observation(obs)
        elif KEY in info:
            mask = info[KEY]
        else:
            raise InputError(
                f"--action-mask needs a mask after each reset, and after each step that does not "
                f"end the episode: in {OBSERVATION}, in {INFO}, or from a method {METHOD}. "
                "A wrapper that flattens the observation hides a mask in it."
            )
        return self.format.flat(mask)
