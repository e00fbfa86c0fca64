"""Carries trained parameters into a network that differs at most in its critic."""

import itertools
import math

import msgspec
import numpy as np

from .arrays import Floats
from .network import Network


def same_policy(one: Network, other: Network) -> bool:
    """Whether the two compute their policies alike."""

    def essence(net: Network) -> Network:
        module = net.module and msgspec.structs.replace(net.module, tensors=(), units=0)
        return msgspec.structs.replace(net, critic="none", byte_inputs=False, module=module)

    return essence(one) == essence(other)


def _pieces(net: Network, params: Floats) -> list[Floats]:
    shapes = net.shapes()
    pieces = np.split(params, list(itertools.accumulate(map(math.prod, shapes))))
    return [piece.reshape(shape or 1) for piece, shape in zip(pieces, shapes, strict=False)]


def transplant(source: Network, trained: Floats, target: Network, fresh: Floats) -> Floats:
    """`fresh`, with all that `trained` has a place for. The policy comes first in both."""
    params = fresh.copy()
    for old, new in zip(_pieces(source, trained), _pieces(target, params), strict=False):
        overlap = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
        new[overlap] = old[overlap]
    params[target.size - target.stds :] = trained[source.size - source.stds :]
    return params
