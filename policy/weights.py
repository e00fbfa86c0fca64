"""One version of the model."""

import hashlib

import msgspec

from .arrays import Floats
from .network import Network


class Weights(msgspec.Struct, frozen=True):
    """Parameters, with the normalisation under which they act."""

    version: int
    params: Floats
    scaling: Floats  # [3, input]: mean, 1 / std and clip
    reward_scale: float  # the critic predicts returns times this

    def check_fits(self, net: Network) -> None:
        """Kernels do not check bounds, so weights from a file must pass this first."""
        found = [(array.shape, array.dtype.char) for array in (self.params, self.scaling)]
        if found != [((net.size,), "f"), ((3, net.inputs), "f")]:
            raise ValueError("its weights do not fit its network")

    def sha256(self) -> str:
        """A fingerprint of all that decides an action."""
        return hashlib.sha256(self.params.tobytes() + self.scaling.tobytes()).hexdigest()
