"""A policy as a file holds it."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from ..core.errors import InputError, suggestion
from . import spaces
from .network import Network
from .parts.dense import Dense
from .spaces.stored import StoredSpace, restore, store
from .weights import Weights, narrowing


class StoredPolicy(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a policy file holds. For a game, that is its first policy and the `others`."""

    observation_space: StoredSpace  # of the network: see spaces/seats.py
    action_space: StoredSpace
    network: Network
    weights: Weights
    agents: tuple[str, ...] = ()  # those of a game that share it
    seat: int | None = None  # of the one that it acts for, if they are several
    others: tuple["StoredPolicy", ...] = ()

    def __post_init__(self) -> None:
        self.weights.check_fits(self.network)
        net, layout = self.network, spaces.action_layout(restore(self.action_space))
        inputs = spaces.observation_size(restore(self.observation_space))
        if net.inputs != inputs or not net.head.fits(layout):
            raise ValueError("its spaces do not fit its network")
        parts = 1 + (len(self.agents) > 1) + bool(net.private)
        if parts > 1 and len(self.observation_space.parts) != parts:
            raise ValueError("its spaces do not fit its agents")
        if any(other.others for other in self.others):
            raise ValueError("its policies are nested")

    @classmethod
    def of(
        cls, known: spaces.Spaces, network: Network, weights: Weights, agents: tuple[str, ...] = ()
    ) -> "StoredPolicy":
        """A version, with all that it takes to act."""
        return cls(store(known[0]), store(known[1]), network, weights, agents)

    @classmethod
    def of_all(cls, each: Sequence["StoredPolicy"]) -> "StoredPolicy":
        """One that holds several."""
        return replace(each[0], others=tuple(each[1:]))

    @property
    def each(self) -> list["StoredPolicy"]:
        """Its policies, one by one."""
        return [replace(self, others=()), *self.others] if self.others else [self]

    @property
    def networks(self) -> list[Network]:
        """That of each policy."""
        return [own.network for own in (self, *self.others)]

    @property
    def models(self) -> list[str]:
        """The names of its CNNs and users' models."""
        return [net.module.name for net in self.networks if net.module]

    @property
    def all_weights(self) -> Weights:
        """Those of all its policies."""
        return Weights.of_all([own.weights for own in (self, *self.others)])

    def with_weights(self, weights: Weights) -> "StoredPolicy":
        """Another version of the same policies."""
        pairs = zip(self.each, weights.each, strict=True)
        return self.of_all([replace(own, weights=new) for own, new in pairs])

    @property
    def known_spaces(self) -> spaces.Spaces:
        """Those that its network was trained on."""
        return restore(self.observation_space), restore(self.action_space)

    @property
    def own_spaces(self) -> spaces.Spaces:
        """Those of the environment."""
        joined = len(self.agents) > 1 or self.network.private
        own = self.observation_space.parts[0] if joined else self.observation_space
        return restore(own), restore(self.action_space)

    def for_agent(self, agent: object) -> "StoredPolicy":
        """The one policy that acts for an agent. None will do if there is only one."""
        names = [name for own in self.each for name in own.agents]
        if agent is None and self.others:
            raise InputError(
                f"There are {len(self.each)} policies, so name an agent, with `agent=` or "
                f"--agent: {', '.join(names):.300}."
            )
        if agent is not None and str(agent) not in names:
            known = (
                f"There are: {', '.join(names):.300}." if names else "It is for one agent alone."
            )
            hint = suggestion(str(agent), names)
            raise InputError(f"The policy has no agent {agent!r}.{hint} {known}")
        own = next(own for own in self.each if agent is None or str(agent) in own.agents)
        if len(own.agents) > 1:
            unnamed = len(own.agents) if own.seat is None else own.seat
            own = replace(own, seat=unnamed if agent is None else own.agents.index(str(agent)))
        return own._without_state() if own.network.private else own

    def _without_state(self) -> "StoredPolicy":
        """Nor its critic, then."""
        acting, space = self.network.policy_alone(), self.observation_space
        weights, [dense] = narrowing(self.network, acting)(self.weights), acting.parts
        assert isinstance(dense, Dense)
        dense = replace(dense, inputs=dense.inputs - dense.private, private=0)
        kept = space.parts[:-1]
        return replace(
            self,
            observation_space=replace(space, parts=kept) if len(kept) > 1 else kept[0],
            network=replace(acting, parts=(dense,)),
            weights=replace(weights, scaling=np.array(weights.scaling[:, : dense.inputs])),
        )
