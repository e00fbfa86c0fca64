"""A trained policy that acts without an engine."""

import threading
from typing import Any

import msgspec
import numpy as np

from ..core.arrays import Doubles, Floats, Ints, Observations
from ..core.errors import InputError
from ..kernels.jit import kernel
from ..kernels.randomness import new_stream
from . import distributions, spaces
from .backends import backend_for
from .network import Network
from .stored_spaces import StoredSpace, restore, store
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
        if (net.inputs, net.heads, net.stds) != (inputs, layout.heads, layout.stds):
            raise ValueError("its spaces do not fit its network")

    @classmethod
    def of(cls, known: spaces.Spaces, network: Network, weights: Weights) -> "StoredPolicy":
        """A version, with all that it takes to act."""
        return cls(store(known[0]), store(known[1]), network, weights)

    def with_weights(self, weights: Weights) -> "StoredPolicy":
        """Another version of the same policy."""
        return msgspec.structs.replace(self, weights=weights)

    def check_fits(self, name: str, given: spaces.Spaces) -> None:
        """Refuse an environment that it cannot act in."""
        known = restore(self.observation_space), restore(self.action_space)
        spaces.check_alike(name, given, "the run was trained on", known)


class Inference:
    """A stored policy applied to flattened observations."""

    def __init__(self, stored: StoredPolicy) -> None:
        self.network, self.weights = stored.network, stored.weights
        self._layout = spaces.action_layout(restore(stored.action_space))
        backend = backend_for(self.network)
        backend.bind(self.weights.params, self.weights.scaling)
        self.outputs = backend.outputs

    def commands(self, obs: Observations, rng: np.random.Generator | None = None) -> Doubles:
        """The likeliest actions, or ones drawn from `rng`, in the environment's units."""
        heads, layout, rows = self.outputs(obs), self._layout, np.arange(len(obs))
        shape = len(obs), len(layout.centre)
        actions, commands = np.empty(shape, np.float32), np.empty(shape)
        if rng is None:
            _likeliest(layout, heads, actions, rows, commands)
            return commands
        groups, scratch = layout.groups, distributions.new_scratch(len(obs))
        log_std = self.weights.params[len(self.weights.params) - layout.stds :]
        distributions.log_softmax(groups, heads, len(obs), scratch)
        distributions.sample(groups, log_std, heads, new_stream(rng), actions, rows, scratch)
        spaces.to_commands(layout, actions, rows, commands)
        return commands


@kernel
def _likeliest(
    layout: spaces.ActionLayout, heads: Floats, actions: Floats, rows: Ints, commands: Doubles
) -> None:
    distributions.mode(layout.groups, heads, actions)
    spaces.to_commands(layout, actions, rows, commands)


class Policy:
    """Maps an environment's observations to its actions. Get one from `yimpala.load`."""

    def __init__(self, stored: StoredPolicy) -> None:
        self.observation_space = restore(stored.observation_space)
        self.action_space = restore(stored.action_space)
        self._stored = stored
        self._inference = Inference(stored)
        self._flatten = spaces.flattener(self.observation_space)
        self._lock = threading.Lock()
        self._rng = np.random.default_rng()

    def act(self, obs: Any, *, sample: bool = False, rng: np.random.Generator | None = None) -> Any:
        """The likeliest action for one observation or, with `sample`, one drawn using `rng`."""
        if rng is not None and not isinstance(rng, np.random.Generator):
            raise InputError("rng must be a generator, such as numpy.random.default_rng(seed).")
        with self._lock:
            commands = self._inference.commands(
                self._row(obs), (rng or self._rng) if sample else None
            )
        return spaces.to_actions(self.action_space, commands)[0]

    def value(self, obs: Any) -> float:
        """The discounted return expected from one observation, in the rewards it trained on."""
        if self._stored.network.critic == "none":
            raise InputError("This policy has no value: `reinforce` trains no critic.")
        with self._lock:
            scaled = self._inference.outputs(self._row(obs))[-1, 0]
        return float(scaled) / self._stored.weights.reward_scale

    def __reduce__(self) -> tuple[type["Policy"], tuple[StoredPolicy]]:
        # A policy can be copied, or be an opponent inside an environment in a child process.
        return Policy, (self._stored,)

    def _row(self, obs: Any) -> Floats:
        row, inputs = np.array(self._flatten(obs), np.float32, ndmin=2), self._stored.network.inputs
        # With the channels at the other end, an image would have as many numbers.
        module = self._stored.network.module
        shape = module.shape if module else ()
        turned = len(shape) > 1 and np.ndim(obs) == len(shape) and np.shape(obs) != shape
        if row.shape != (1, inputs) or turned:
            raise InputError(
                f"Expected one observation of {self.observation_space}, "
                f"which has {inputs} numbers, but got {np.shape(obs) if turned else row.size}."
            )
        if not np.isfinite(row).all():
            raise InputError("The observation holds NaN or infinity.")
        return row
