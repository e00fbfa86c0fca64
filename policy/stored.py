"""Policies as a file holds them."""

from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from ..core.errors import InputError, suggestion
from . import spaces
from .network import Network
from .parts.mlp import Mlp
from .spaces.stored import StoredSpace, restore, store
from .weights import PolicyWeights, Weights, narrowing


class StoredPolicy(msgspec.Struct, frozen=True, omit_defaults=True):
    """One policy, with all that it takes to act."""

    observation_space: StoredSpace  # of the network: see spaces/seats.py
    action_space: StoredSpace
    network: Network
    weights: PolicyWeights
    agents: tuple[str, ...] = ()  # the agents of a game that share it
    seat: int | None = None  # of the agent that it acts for, if several share it

    def __post_init__(self) -> None:
        self.weights.check_fits(self.network)
        net, layout = self.network, spaces.action_layout(restore(self.action_space))
        inputs = spaces.observation_size(restore(self.observation_space))
        if net.inputs != inputs or not net.head.fits(layout):
            raise ValueError("its spaces do not fit its network")
        members = 1 + (len(self.agents) > 1) + bool(net.private)
        if members > 1 and len(self.observation_space.parts) != members:
            raise ValueError("its spaces do not fit its agents")

    @classmethod
    def of(
        cls,
        known: spaces.Spaces,
        network: Network,
        weights: PolicyWeights,
        agents: tuple[str, ...] = (),
    ) -> "StoredPolicy":
        """The policy of a network that was trained on these observation and action spaces."""
        return cls(store(known[0]), store(known[1]), network, weights, agents)

    @property
    def known_spaces(self) -> spaces.Spaces:
        """The spaces that the network was trained on, which in a game add a seat or a state."""
        return restore(self.observation_space), restore(self.action_space)

    @property
    def own_spaces(self) -> spaces.Spaces:
        """The environment's own observation and action spaces, without a seat or a state."""
        joined = len(self.agents) > 1 or self.network.private
        own = self.observation_space.parts[0] if joined else self.observation_space
        return restore(own), restore(self.action_space)

    def without_central_critic(self) -> "StoredPolicy":
        """The policy without its central critic, and without the inputs that only that sees."""
        acting, space = self.network.policy_alone(), self.observation_space
        weights, [mlp] = narrowing(self.network, acting)(self.weights), acting.parts
        assert isinstance(mlp, Mlp)
        mlp = replace(mlp, inputs=mlp.inputs - mlp.private, private=0)
        kept = space.parts[:-1]
        return replace(
            self,
            observation_space=replace(space, parts=kept) if len(kept) > 1 else kept[0],
            network=replace(acting, parts=(mlp,)),
            weights=replace(weights, scaling=np.array(weights.scaling[:, : mlp.inputs])),
        )


class StoredPolicies(msgspec.Struct, frozen=True):
    """What a policy file holds: one version of all of a run's policies."""

    policies: Annotated[tuple[StoredPolicy, ...], msgspec.Meta(min_length=1)]

    @property
    def networks(self) -> list[Network]:
        """The network of each policy."""
        return [policy.network for policy in self.policies]

    @property
    def models(self) -> list[str]:
        """The names of the networks' CNNs and users' models."""
        return [network.module.name for network in self.networks if network.module]

    @property
    def weights(self) -> Weights:
        """The weights of all policies."""
        return Weights(tuple(policy.weights for policy in self.policies))

    def with_weights(self, weights: Weights) -> "StoredPolicies":
        """A copy of these policies with another version's weights."""
        pairs = zip(self.policies, weights.policies, strict=True)
        return StoredPolicies(tuple(replace(policy, weights=new) for policy, new in pairs))

    def for_agent(self, agent: object = None) -> StoredPolicy:
        """The policy that acts for an agent, who needs a name only if there are several."""
        names = [name for policy in self.policies for name in policy.agents]
        listed = ", ".join(names)[:300]
        if agent is None and len(self.policies) > 1:
            raise InputError(
                f"There are {len(self.policies)} policies, so name an agent, with `agent=` or "
                f"--agent: {listed}."
            )
        if agent is not None and str(agent) not in names:
            known = f"There are: {listed}." if names else "It is for one agent alone."
            hint = suggestion(str(agent), names)
            raise InputError(f"The policy has no agent {agent!r}.{hint} {known}")
        own = next(own for own in self.policies if agent is None or str(agent) in own.agents)
        if len(own.agents) > 1:
            unnamed = len(own.agents) if own.seat is None else own.seat
            own = replace(own, seat=unnamed if agent is None else own.agents.index(str(agent)))
        return own.without_central_critic() if own.network.private else own
