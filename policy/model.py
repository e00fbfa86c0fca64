"""A network that computes: a backend for each of its parts and critics."""

from typing import cast

import numpy as np
from msgspec.structs import replace

from ..core.arrays import Doubles, Floats, Observations
from ..core.imports import need
from .network import VALUE, Network
from .onnx_graph import Graph
from .parts.base import Backend, Place, unscaled
from .parts.cnn.layers import layers_of, shapes_of, units_of
from .parts.gru import Gru, GruBackend
from .parts.mlp import Mlp, MlpBackend
from .parts.module import Module


class Model:
    """Computes a network, for one thread at a time.

    Given a `place`, PyTorch computes the first part there.
    """

    def __init__(self, network: Network, place: Place | None = None) -> None:
        self.network, self.offsets = network, network.offsets()
        first, *later = network.parts
        self.parts = [_backend_of(first, place), *map(_backend_of, later)]
        self.critics = list(map(MlpBackend, network.critics))

    def initial_params(self, rng: np.random.Generator, log_std: float) -> Floats:
        """The parameters that training starts from."""
        network, found = self.network, {}
        # The order of the draws decides which weights a seed gives: a GRU's come first.
        for part in sorted(self.parts, key=lambda part: not isinstance(part, GruBackend)):
            near_zero = network.head.outputs if part is self.parts[-1] else None
            found[part] = part.initial_params(rng, near_zero)
        pieces = [found[part] for part in self.parts]
        pieces += [critic.initial_params(rng, 1) for critic in self.critics]
        rest = np.zeros(network.scalars), np.full(network.head.stds, log_std)
        return np.concatenate([*pieces, *rest], dtype=np.float32)

    def bind(self, params: Floats, scaling: Doubles) -> None:
        """Compute with these weights from now on."""
        network, offsets = self.network, self.offsets
        scalings = [scaling, *(unscaled(part.inputs) for part in network.parts[1:])]
        if network.critics:
            both = unscaled(network.critics[0].inputs)
            both[:, : network.inputs] = scaling
            scalings += [both] * len(network.critics)
        for number, backend in enumerate([*self.parts, *self.critics]):
            backend.bind(params[offsets[number] : offsets[number + 1]], scalings[number])

    def outputs(self, obs: Observations, states: Floats) -> Floats:
        """Compute `[output, sample]` for one step of some episodes, and advance their `states`."""
        outputs = self.parts[0].outputs(obs, states)
        for part in self.parts[1:]:
            outputs = part.outputs(np.ascontiguousarray(outputs.T), states)
        return outputs

    def values(self, obs: Observations, outputs: Floats) -> Floats:
        """Each observation's value. Critics give their lowest value of the likeliest action."""
        if not self.critics:
            return cast(Floats, outputs[self.network.output_of(VALUE)])
        both = np.ascontiguousarray(np.hstack([obs, self.network.head.centres(outputs).T]))
        values = np.vstack([critic.outputs(both, both[:, :0]) for critic in self.critics])
        return cast(Floats, values.min(axis=0))

    def export(self, graph: Graph, inputs: str) -> tuple[str, dict[str, str]]:
        """Add the network to an ONNX graph. Returns the head's centres, and each named value."""
        network, outputs = self.network, inputs
        for part in self.parts:
            outputs = part.export(graph, outputs)
        centres = network.head.export(graph, outputs)
        values = {x: graph("Gather", outputs, network.output_of(x), axis=1) for x in network.values}
        if self.critics:
            both = graph("Concat", inputs, centres, axis=1)
            lowest = graph("Min", *(critic.export(graph, both) for critic in self.critics))
            values[VALUE] = graph("Gather", lowest, 0, axis=1)
        return centres, values


def measured(module: Module) -> Module:
    """Fill in a module's `tensors` and `computed`. A model that cannot work is refused."""
    if module.is_compiled:
        layers = layers_of(module)
        return replace(module, tensors=shapes_of(layers), computed=units_of(layers))
    from .parts.pytorch.backend import measure

    return measure(module)


def _backend_of(part: Module | Mlp | Gru, place: Place | None = None) -> Backend:
    """Make a part's backend: the compiled one if it has one and no `place` in PyTorch is given."""
    if isinstance(part, Gru):
        return GruBackend(part.outputs)
    if isinstance(part, Mlp) and not place:
        return MlpBackend(part)
    if isinstance(part, Module) and part.is_compiled and not place:
        from .parts.cnn.backend import CnnBackend  # late, or every run would load its kernels

        return CnnBackend(part)
    need("torch", "This policy")
    from .parts.pytorch.backend import TorchBackend

    return TorchBackend(part, place or Place())
