"""One version of the model."""

import hashlib

import msgspec

from .arrays import Floats


class Weights(msgspec.Struct, frozen=True):
    """Parameters, with the normalisation under which they act."""

    version: int
    params: Floats
    scaling: Floats  # [3, input]: mean, 1 / std and clip
    reward_scale: float  # the critic predicts returns times this

    def sha256(self) -> str:
        """A fingerprint of all that decides an action."""
        return hashlib.sha256(self.params.tobytes() + self.scaling.tobytes()).hexdigest()
