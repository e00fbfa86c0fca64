"""A network that computes: a backend for each of its parts and critics."""

from typing import TYPE_CHECKING, cast

import numpy as np

from ..core.arrays import Doubles, Floats, Observations
from .network import Network
from .parts.base import Place, unscaled
from .parts.dense import DenseBackend
from .parts.gru import GruBackend

if TYPE_CHECKING:
    from .parts.onnx_graph import Graph


class Model:
    """For one thread at a time. Given a `place`, PyTorch computes the first part there."""

    def __init__(self, network: Network, place: Place | None = None) -> None:
        self.network, self.offsets = network, network.offsets()
        first, *later = network.parts
        self.parts = [first.backend(place), *(part.backend() for part in later)]
        self.critics = list(map(DenseBackend, network.critics))

    def initial_params(self, rng: np.random.Generator, log_std: float) -> Floats:
        """A first guess."""
        network, found = self.network, {}
        # A GRU draws first, which keeps the weights that a seed has always given.
        for part in sorted(self.parts, key=lambda part: not isinstance(part, GruBackend)):
            small = network.head.outputs if part is self.parts[-1] else None
            found[part] = part.initial_params(rng, small)
        pieces = [found[part] for part in self.parts]
        pieces += [critic.initial_params(rng, 1) for critic in self.critics]
        rest = np.zeros(network.scalars), np.full(network.head.stds, log_std)
        return np.concatenate([*pieces, *rest], dtype=np.float32)

    def bind(self, params: Floats, scaling: Doubles) -> None:
        """Compute with these weights from now on."""
        network, offsets = self.network, self.offsets
        scalings = [scaling, *(unscaled(part.inputs) for part in network.parts[1:])]
        for critic in network.critics:
            scalings.append(np.hstack([scaling, unscaled(critic.inputs - network.inputs)]))
        for number, backend in enumerate([*self.parts, *self.critics]):
            backend.bind(params[offsets[number] : offsets[number + 1]], scalings[number])

    def outputs(self, obs: Observations, states: Floats) -> Floats:
        """`[output, sample]`, for the next step of some episodes. It moves their `states` on."""
        outputs = self.parts[0].outputs(obs, states)
        for part in self.parts[1:]:
            outputs = part.outputs(np.ascontiguousarray(outputs.T), states)
        return outputs

    def values(self, obs: Observations, outputs: Floats) -> Floats:
        """What each observation is worth. Of critics, the lowest for the likeliest action."""
        head = self.network.head
        values: Floats = outputs[head.outputs :]
        if self.critics:
            both = np.ascontiguousarray(np.hstack([obs, head.centres(outputs).T]))
            values = np.vstack([critic.outputs(both, both[:, :0]) for critic in self.critics])
        return cast(Floats, values.min(axis=0))

    def export(self, graph: "Graph", inputs: str) -> tuple[str, str | None]:
        """Add it to an ONNX graph. Returns the names of the head's centres and of the values."""
        head, outputs = self.network.head, inputs
        for part in self.parts:
            outputs = part.export(graph, outputs)
        centres = head.export(graph, outputs)
        if self.critics:
            both = graph("Concat", inputs, centres, axis=1)
            lowest = graph("Min", *(critic.export(graph, both) for critic in self.critics))
            return centres, graph("Gather", lowest, 0, axis=1)
        has_value = self.network.has_value
        return centres, graph("Gather", outputs, head.outputs, axis=1) if has_value else None
