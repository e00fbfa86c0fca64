"""One version of the model, and carrying it into another network."""

import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ..core.arrays import Doubles, Floats, joined
from .network import Network
from .parts.module import Module


class Weights(msgspec.Struct, frozen=True, omit_defaults=True):
    """Parameters, with the normalisation under which they act."""

    version: int
    params: Floats
    scaling: Doubles  # [3, input]: mean, 1 / std and clip
    reward_scale: float  # the critic predicts returns times this
    others: tuple["Weights", ...] = ()  # the same version of a game's further policies

    @classmethod
    def of_all(cls, each: Sequence["Weights"]) -> "Weights":
        """One version that holds those of several policies."""
        return replace(each[0], others=tuple(each[1:]))

    @property
    def each(self) -> list["Weights"]:
        """Those of each policy."""
        return [replace(self, others=()), *self.others] if self.others else [self]

    @property
    def nbytes(self) -> int:
        """The memory that its parameters take."""
        return sum(own.params.nbytes for own in (self, *self.others))

    def check_fits(self, *networks: Network) -> None:
        """Kernels do not check bounds, so weights from a file must pass this first."""
        found = [[(x.shape, x.dtype.char) for x in (own.params, own.scaling)] for own in self.each]
        if found != [[((net.size,), "f"), ((3, net.inputs), "d")] for net in networks]:
            raise ValueError("its weights do not fit its network")

    def sha256(self) -> str:
        """A fingerprint of all that decides an action."""
        arrays = (x for own in self.each for x in (own.params, own.scaling.astype(np.float32)))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def narrowing(whole: Network, acting: Network) -> Callable[[Weights], Weights]:
    """A function that keeps only those of the weights that a network of less needs."""
    policy, log_std = acting.spans()["policy"], whole.spans()["log_std"]
    if acting.size == whole.size:
        return lambda weights: weights
    return lambda w: replace(w, params=joined([w.params[policy], w.params[log_std]]))


def _unmeasured(network: Network) -> Network:
    """Without a module's estimate of its memory, which differs between releases."""
    first, *later = network.parts
    first = replace(first, computed=0) if isinstance(first, Module) else first
    return replace(network, parts=(first, *later))


def same_networks(some: Sequence[Network], others: Sequence[Network]) -> bool:
    """Whether the weights of the ones are weights of the others."""
    return list(map(_unmeasured, some)) == list(map(_unmeasured, others))


def same_policy(one: Network, other: Network) -> bool:
    """Whether two networks with one kind of head compute its outputs alike."""

    def essence(network: Network) -> list[Any]:
        *inner, last = _unmeasured(network).parts
        sizes = {"tensors": ()} if isinstance(last, Module) else {}
        return [*inner, replace(last, towers=(1,), **sizes)]

    return essence(one) == essence(other)


def _pieces(net: Network, params: Floats) -> list[Floats]:
    shapes = net.shapes()
    pieces = np.split(params, list(itertools.accumulate(map(math.prod, shapes))))
    return [piece.reshape(shape or 1) for piece, shape in zip(pieces, shapes, strict=False)]


def transplant(source: Network, trained: Floats, target: Network, fresh: Floats) -> Floats:
    """`fresh`, with all of `trained` that fits. Their policies are alike. Scalars are new."""
    params = fresh.copy()
    olds, news = _pieces(source, trained), _pieces(target, params)
    params[target.spans()["log_std"]] = trained[source.spans()["log_std"]]
    for old, new in zip(olds, news, strict=False):
        overlap = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
        new[overlap] = old[overlap]
    return params
