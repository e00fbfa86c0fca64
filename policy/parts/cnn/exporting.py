"""A built-in CNN's layers in an ONNX graph."""

from collections.abc import Sequence

import numpy as np

from ....core.arrays import Floats, split_into
from ...onnx_graph import Graph
from ...spaces.packing import Piece
from .layers import CnnLayer, Window, shapes_of


def export_layers(
    graph: Graph, inputs: str, layers: Sequence[CnnLayer], params: Floats, scale_pixels: bool
) -> str:
    """Add a CNN's layers to a graph, each with flat outputs. Returns the name of the last."""

    def read(piece: Piece) -> str:
        values = graph.columns(inputs, piece.columns.start, piece.columns.stop)
        scale = piece.pixel_scale if scale_pixels else None
        return graph("Mul", values, np.float32(scale)) if scale else values

    units, tensors = dict[int, str](), iter(split_into(params, shapes_of(layers)))
    for layer in layers:
        weights, biases = next(tensors), next(tensors)
        if isinstance(layer.source, int):
            below = units[layer.source]
        else:
            below = graph("Concat", *map(read, layer.source), axis=1)
        if layer.window:
            above = _convolution(graph, below, layer.window, weights, biases)
        else:
            above = graph("Gemm", below, weights, biases, transB=1)
        if layer.target in units:
            above = graph("Add", units[layer.target], above)
        units[layer.target] = graph("Relu", above) if layer.relu else above
    return graph("Concat", *(units[layer.target] for layer in layers if layer.is_last), axis=1)


def _convolution(graph: Graph, flat: str, window: Window, weights: Floats, biases: Floats) -> str:
    """Add a convolution of a flat image. Its outputs are flat too, with channels last."""
    frames, channels, height, width, channels_last = window.image
    if channels_last:
        stack = graph("Reshape", flat, [-1, frames, height, width, channels])
        flat = graph("Transpose", stack, perm=[0, 1, 4, 2, 3])
    planes = graph("Reshape", flat, [-1, frames * channels, height, width])
    filters = weights.reshape(len(biases), -1, window.side, window.side)
    above = graph("Conv", planes, filters, biases, strides=[window.stride] * 2)
    return graph("Flatten", graph("Transpose", above, perm=[0, 2, 3, 1]))
