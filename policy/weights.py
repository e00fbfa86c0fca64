"""One version of a run's weights, and how to carry weights into another network."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ..core.arrays import Doubles, Floats, joined, split_into
from .network import Network
from .parts.module import Module


class ValueUnits(msgspec.Struct, frozen=True, array_like=True):
    """How a critic's outputs give a return: scale * VALUE + offset + per_episode * EPISODE_LEFT."""

    scale: float
    offset: float = 0.0
    per_episode: float = 0.0


class PolicyWeights(msgspec.Struct, frozen=True, omit_defaults=True):
    """One policy's parameters, with the normalisation under which they act."""

    version: int
    params: Floats
    scaling: Doubles  # [3, input]: mean, 1 / std and clip
    reward_scale: float  # the critic predicts returns times this, unless there are `value_units`
    value_units: tuple[ValueUnits, ...] = ()  # for each seat, if several agents share the policy

    def units_of(self, seat: int | None) -> ValueUnits:
        """The units of the critic's outputs for the agent in a seat, or for the only one."""
        if not self.value_units:
            return ValueUnits(1 / self.reward_scale)
        return self.value_units[min(seat or 0, len(self.value_units) - 1)]

    def check_fits(self, network: Network) -> None:
        """Raise `ValueError` unless the shapes are the network's. Kernels check no bounds."""
        found = [(array.shape, array.dtype.char) for array in (self.params, self.scaling)]
        if found != [((network.size,), "f"), ((3, network.inputs), "d")]:
            raise ValueError("its weights do not fit its network")


class Weights(msgspec.Struct, frozen=True):
    """One version of all of a run's policies. Only a game has more than one."""

    policies: Annotated[tuple[PolicyWeights, ...], msgspec.Meta(min_length=1)]

    @property
    def version(self) -> int:
        """The number of updates that led to these weights."""
        return self.policies[0].version

    @property
    def nbytes(self) -> int:
        """The memory that the parameters take."""
        return sum(policy.params.nbytes for policy in self.policies)

    def check_fits(self, networks: Sequence[Network]) -> None:
        """Raise `ValueError` unless there are weights of the right shapes for each network."""
        for policy, network in zip(self.policies, networks, strict=True):
            policy.check_fits(network)

    def sha256(self) -> str:
        """A fingerprint of all that decides an action."""
        arrays = (x for own in self.policies for x in (own.params, own.scaling.astype(np.float32)))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def narrowing(whole: Network, acting: Network) -> Callable[[PolicyWeights], PolicyWeights]:
    """A function that cuts a `whole` network's weights down to those of its `acting` part."""
    policy, log_std = acting.spans()["policy"], whole.spans()["log_std"]
    if acting.size == whole.size:
        return lambda weights: weights
    return lambda w: replace(w, params=joined([w.params[policy], w.params[log_std]]))


def _unmeasured(network: Network) -> Network:
    """The network without its module's estimate of memory, which differs between releases."""
    first, *later = network.parts
    first = replace(first, computed=0) if isinstance(first, Module) else first
    return replace(network, parts=(first, *later))


def same_networks(some: Sequence[Network], others: Sequence[Network]) -> bool:
    """Whether two lists of networks are alike, so that they take the same weights."""
    return list(map(_unmeasured, some)) == list(map(_unmeasured, others))


def same_policy(one: Network, other: Network) -> bool:
    """Whether two networks with one kind of head compute its outputs alike."""

    def without_outputs(network: Network) -> list[Any]:
        *inner, last = _unmeasured(network).parts
        sizes = {"tensors": ()} if isinstance(last, Module) else {}
        return [*inner, replace(last, towers=(1,), **sizes)]

    return without_outputs(one) == without_outputs(other)


def transplant(source: Network, trained: Floats, target: Network, fresh: Floats) -> Floats:
    """Copy `source`'s `trained` parameters over `target`'s `fresh` ones, where they fit.

    The two must have the `same_policy`. An algorithm's scalars stay fresh.
    """
    params = fresh.copy()
    olds, news = split_into(trained, source.shapes()), split_into(params, target.shapes())
    params[target.spans()["log_std"]] = trained[source.spans()["log_std"]]
    for old, new in zip(olds, news, strict=False):
        common = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
        new[common] = old[common]
    return params
