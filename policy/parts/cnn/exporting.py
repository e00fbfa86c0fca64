"""A built-in CNN's layers in an ONNX graph."""

import math
from collections.abc import Sequence

import numpy as np

from ....core.arrays import Floats
from ...onnx_graph import Graph
from ...spaces.packing import Piece
from .layers import CnnLayer, Window


def export_layers(
    graph: Graph, inputs: str, layers: Sequence[CnnLayer], params: Floats, scale_pixels: bool
) -> str:
    """Returns the name of the outputs. Each layer's units are flat, as the kernels have them."""

    def read(piece: Piece) -> str:
        values = graph.columns(inputs, piece.columns.start, piece.columns.stop)
        scale = piece.pixel_scale if scale_pixels else None
        return graph("Mul", values, np.float32(scale)) if scale else values

    units: dict[int, str] = {}
    for layer in layers:
        weights, biases, params = np.split(
            params, np.cumsum([math.prod(layer.shape), layer.shape[0]])
        )
        if isinstance(layer.source, int):
            below = units[layer.source]
        else:
            below = graph("Concat", *map(read, layer.source), axis=1)
        if layer.window:
            above = _convolution(graph, below, layer.window, weights, biases)
        else:
            above = graph("Gemm", below, weights.reshape(layer.shape), biases, transB=1)
        if layer.target in units:
            above = graph("Add", units[layer.target], above)
        units[layer.target] = graph("Relu", above) if layer.relu else above
    return graph("Concat", *(units[layer.target] for layer in layers if layer.is_last), axis=1)


def _convolution(graph: Graph, flat: str, window: Window, weights: Floats, biases: Floats) -> str:
    frames, channels, height, width, channels_last = window.image
    if channels_last:
        stack = graph("Reshape", flat, [-1, frames, height, width, channels])
        flat = graph("Transpose", stack, perm=[0, 1, 4, 2, 3])
    planes = graph("Reshape", flat, [-1, frames * channels, height, width])
    filters = weights.reshape(len(biases), -1, window.side, window.side)
    above = graph("Conv", planes, filters, biases, strides=[window.stride] * 2)
    return graph("Flatten", graph("Transpose", above, perm=[0, 2, 3, 1]))
