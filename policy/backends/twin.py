"""An actor with twin critics of an action's value, each a compiled MLP."""

from typing import TYPE_CHECKING

import numpy as np

from ...core.arrays import Doubles, Floats, Observations
from ..network import Network
from .base import Backend
from .mlp import CompiledBackend

if TYPE_CHECKING:
    from .onnx_graph import Graph


class TwinBackend(Backend):
    """Its outputs are the likeliest action, the lower of its two values, and the actor's own."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.actor = CompiledBackend(network.actor)
        self.critics = CompiledBackend(network.twin), CompiledBackend(network.twin)
        self.shard_rows = 64
        self._ends = np.cumsum([network.actor.size, network.twin.size, network.twin.size])

    def initial_params(self, rng: np.random.Generator, head_scale: float = 0.01) -> Floats:
        parts = (mlp.initial_params(rng, head_scale) for mlp in (self.actor, *self.critics))
        return np.concatenate([*parts, [0]], dtype=np.float32)

    def parts(self, params: Floats) -> list[Floats]:
        """Views of the actor's parameters, of each critic's, and of the temperature."""
        return np.split(params, self._ends)

    def bind(self, params: Floats, scaling: Doubles) -> None:
        actor, *critics, _ = self.parts(params)
        self.actor.bind(actor, scaling)
        unscaled = np.array([[0], [1], [np.inf]]).repeat(self._network.heads, 1)
        for critic, own in zip(self.critics, critics, strict=True):
            critic.bind(own, np.hstack([scaling, unscaled]))

    def outputs(self, obs: Observations) -> Floats:
        heads = self.actor.outputs(obs)
        action = np.tanh(heads[: self._network.heads])
        inputs = np.ascontiguousarray(np.hstack([obs, action.T]))
        return np.vstack([action, np.minimum(*(c.outputs(inputs) for c in self.critics)), heads])

    def export(self, graph: "Graph", inputs: str) -> str:
        heads = self.actor.export(graph, inputs)
        action = graph("Tanh", graph.columns(heads, 0, self._network.heads))
        both = graph("Concat", inputs, action, axis=1)
        value = graph("Min", *(critic.export(graph, both) for critic in self.critics))
        return graph("Concat", action, value, heads, axis=1)
