"""A policy as a file holds it."""

import msgspec

from . import spaces
from .network import Network
from .spaces.stored import StoredSpace, restore, store
from .weights import Weights


class StoredPolicy(msgspec.Struct, frozen=True):
    """What a policy file holds."""

    observation_space: StoredSpace
    action_space: StoredSpace
    network: Network
    weights: Weights

    def __post_init__(self) -> None:
        self.weights.check_fits(self.network)
        net, layout = self.network, spaces.action_layout(restore(self.action_space))
        inputs = spaces.observation_size(restore(self.observation_space))
        if net.inputs != inputs or not net.head.fits(layout):
            raise ValueError("its spaces do not fit its network")

    @classmethod
    def of(cls, known: spaces.Spaces, network: Network, weights: Weights) -> "StoredPolicy":
        """A version, with all that it takes to act."""
        return cls(store(known[0]), store(known[1]), network, weights)

    def with_weights(self, weights: Weights) -> "StoredPolicy":
        """Another version of the same policy."""
        return msgspec.structs.replace(self, weights=weights)

    @property
    def known_spaces(self) -> spaces.Spaces:
        """Those that it was trained on."""
        return restore(self.observation_space), restore(self.action_space)

    def check_fits(self, name: str, given: spaces.Spaces) -> None:
        """Refuse an environment that it cannot act in."""
        spaces.check_alike(name, given, "the run was trained on", self.known_spaces)
