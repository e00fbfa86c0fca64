"""Layers that follow one another, as one layer."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats
from ..onnx_graph import Graph
from .activation import Activation
from .base import Layer, Layout, Shapes, layer_types
from .linear import Linear


class Sequential(Layer, frozen=True):
    """A sequence of layers, in which each one's outputs are the next one's inputs."""

    layers: tuple[Any, ...]  # of `Layer`s

    def __post_init__(self) -> None:
        # No fixed union lists all layers, so msgspec leaves stored ones as dicts.
        layers = (x if isinstance(x, Layer) else _decoded(x) for x in self.layers)
        msgspec.structs.force_setattr(self, "layers", tuple(layers))

    def with_inputs(self, inputs: int) -> Iterator[tuple[Layer, int]]:
        """Each layer, with the number of its inputs."""
        for layer in self.layers:
            yield layer, inputs
            inputs = layer.width(inputs)

    def width(self, inputs: int) -> int:
        for layer in self.layers:
            inputs = layer.width(inputs)
        return inputs

    def shapes(self, inputs: int) -> Shapes:
        return [shape for layer, n in self.with_inputs(inputs) for shape in layer.shapes(n)]

    def initial(self, inputs: int, rng: np.random.Generator) -> list[Doubles]:
        return [x for layer, n in self.with_inputs(inputs) for x in layer.initial(n, rng)]

    def define(self, xp: Any, x: Any, tensors: Iterator[Any]) -> Any:
        for layer in self.layers:
            x = layer.define(xp, x, tensors)
        return x

    def export(self, graph: Graph, x: str, tensors: Iterator[Floats]) -> str:
        for layer in self.layers:
            x = layer.export(graph, x, tensors)
        return x

    def lay_out(self, layout: Layout, inputs: range) -> range:
        padded = None, *self.layers, None
        for neighbours in zip(padded, self.layers, padded[2:], strict=False):
            match neighbours:
                case Linear(), Activation() as activation, Linear():
                    # The first product applies it, and the second's gradient takes its slope.
                    layout.steps[-1].activation = activation.fused
                case _, layer, _:
                    inputs = layer.lay_out(layout, inputs)
        return inputs

    @classmethod
    def examples(cls, inputs: int) -> list[Self]:
        fused = Linear(9), Activation("tanh"), Linear(inputs)
        return [cls(()), cls(fused), cls((Activation("tanh"), cls(fused)))]


def dense_layers(widths: Sequence[int], activation: Literal["tanh", "relu"]) -> Sequential:
    """The plain hidden layers: a linear one and an activation for each width."""
    pairs = ((Linear(width), Activation(activation)) for width in widths)
    return Sequential(tuple(itertools.chain(*pairs)))


def _decoded(fields: Any) -> Layer:
    """Rebuild a layer from the dict that a file holds for it."""
    if fields["layer"] not in layer_types():
        raise ValueError(f"it has an unknown layer, {fields['layer']!r:.60}")
    return msgspec.convert(fields, layer_types()[fields["layer"]])


LAYER = Sequential
