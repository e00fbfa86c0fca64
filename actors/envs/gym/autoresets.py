"""Works out when a vector of environments resets those whose episodes end."""

import contextlib
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from ....core.arrays import Doubles, Flags
from ....core.errors import InputError
from ....policy.spaces import leaves_of
from ..reading.info import of_lane

# Gymnasium's name for an episode's last observation, and the one before version 1.
_FINAL = ("final_obs", "final_observation")


class Autoresets:
    """Tracks one vector's resets, by the mode that it declares or is seen to follow."""

    def __init__(self, env: Any, name: str, lanes: int) -> None:
        self._core, self._name = getattr(env, "unwrapped", env), name
        # Vectors of one class may share their metadata, so an attribute is the better witness.
        declared = getattr(self._core, "autoreset_mode", None)
        declared = declared or getattr(env, "metadata", {}).get("autoreset_mode")
        self._declared = declared is not None
        self.mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self.pending = np.zeros(lanes, bool)  # the lanes whose next step is a reset
        self._may_overwrite = isinstance(self._core, AsyncVectorEnv)

    def skipped(self, rewards: Doubles, ended: Flags, info: Any) -> Flags:
        """Note the results of a step. Returns the lanes that spent that step on a reset."""
        skipped = self.pending
        if not self._declared:
            self._infer_mode(rewards, ended, info)
        if self.mode is AutoresetMode.NEXT_STEP:
            self.pending = ended & ~skipped
        return skipped

    def restarted(self) -> None:
        """Note that all lanes have been reset."""
        # Without shared memory, Gymnasium's workers forget to call off a pending reset.
        if not (isinstance(self._core, AsyncVectorEnv) and not self._core.shared_memory):
            self.pending = np.zeros_like(self.pending)

    def final_obs(self, info: Any, lane: int) -> Any:
        """The last observation of an episode that was cut, and reset in the same step."""
        entries = of_lane(info, lane)
        for key in _FINAL:
            if entries.get(key) is not None:
                return entries[key]
        raise InputError(
            f"{self._name} resets in the same step, so the `info` of a step that truncates an "
            "episode must hold its last observation, under `final_obs`."
        )

    def check_not_overwritten(self) -> None:
        """Refuse an async vector whose environments write over their final observation.

        Call it when a final observation equals the next first one. Those environments run in other
        processes, where the observation cannot be copied in time.
        """
        if not self._may_overwrite:
            return
        self._may_overwrite = reuses = False
        with contextlib.suppress(Exception), contextlib.closing(self._core.env_fns[0]()) as env:
            first, second = env.reset()[0], env.reset()[0]
            parts = leaves_of(env.observation_space)
            reuses = any(np.shares_memory(part.of(first), part.of(second)) for part in parts)
            reuses |= isinstance(first, dict | list) and first is second
        if reuses:
            raise InputError(
                f"The environments of {self._name} write each observation over the last, so under "
                "SAME_STEP an AsyncVectorEnv loses the final one. Return a copy from `step`, or "
                "leave autoreset_mode at its default."
            )

    def _infer_mode(self, rewards: Doubles, ended: Flags, info: Any) -> None:
        """Work out from a step how a vector resets, if it has not declared that."""
        if not ended.any() and not self.pending.any():
            return
        if (ended | (rewards != 0))[self.pending].any():
            raise InputError(
                f"{self._name} does not say when it resets an environment. It does not do so in "
                "the step after the end, and gives no `final_obs`. Declare its "
                "metadata['autoreset_mode'], as a gymnasium.vector.AutoresetMode."
            )
        if ended.any() and not of_lane(info, int(ended.argmax())).keys().isdisjoint(_FINAL):
            self.mode, self._declared = AutoresetMode.SAME_STEP, True
