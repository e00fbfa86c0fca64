"""One version of the model, and carrying it into another network."""

import hashlib
import itertools
import math
from typing import Any

import msgspec
import numpy as np

from ..core.arrays import Doubles, Floats
from .network import Network


class Weights(msgspec.Struct, frozen=True):
    """Parameters, with the normalisation under which they act."""

    version: int
    params: Floats
    scaling: Doubles  # [3, input]: mean, 1 / std and clip
    reward_scale: float  # the critic predicts returns times this

    def check_fits(self, net: Network) -> None:
        """Kernels do not check bounds, so weights from a file must pass this first."""
        found = [(array.shape, array.dtype.char) for array in (self.params, self.scaling)]
        if found != [((net.size,), "f"), ((3, net.inputs), "d")]:
            raise ValueError("its weights do not fit its network")

    def sha256(self) -> str:
        """A fingerprint of all that decides an action."""
        scaling = self.scaling.astype(np.float32)
        return hashlib.sha256(self.params.tobytes() + scaling.tobytes()).hexdigest()


def same_policy(one: Network, other: Network) -> bool:
    """Whether the two compute their policies alike."""

    def essence(net: Network) -> Network:
        module = net.module and msgspec.structs.replace(net.module, tensors=(), units=0)
        same: Any = {"critic": "none", "byte_inputs": False, "masked": False, "stds": 0}
        return msgspec.structs.replace(net, module=module, **same)

    return essence(one) == essence(other)


def _pieces(net: Network, params: Floats) -> list[Floats]:
    shapes = net.shapes()
    pieces = np.split(params, list(itertools.accumulate(map(math.prod, shapes))))
    return [piece.reshape(shape or 1) for piece, shape in zip(pieces, shapes, strict=False)]


def transplant(source: Network, trained: Floats, target: Network, fresh: Floats) -> Floats:
    """`fresh`, with all of `trained` that fits. The networks differ at most in their critics."""
    params = fresh.copy()
    olds, news = _pieces(source, trained), _pieces(target, params)
    params[target.size - target.stds :] = trained[source.size - source.stds :]
    for old, new in zip(olds, news, strict=False):
        overlap = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
        new[overlap] = old[overlap]
    if target.squashed:  # the temperature is a multiple of each run's own first one
        params[-1] = fresh[-1]
    return params
