"""Layer normalisation (Ba, Kiros and Hinton 2016), over the units of each sample.

z = (x - mean(x)) / sqrt(var(x) + epsilon)
y = gain * z + bias
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.arrays import Doubles, Floats
from ...kernels.jit import kernel
from ..onnx_graph import Graph
from .base import Arrays, Kernels, Layer, Shapes
from .linear import Linear
from .sequential import Sequential

f32 = np.float32
EPSILON = 1e-5


class LayerNorm(Layer, frozen=True):
    """Standardises each sample's units. It keeps the sample's mean and 1 / std."""

    def shapes(self, inputs: int) -> Shapes:
        return [(inputs,), (inputs,)]

    def kept_units(self, inputs: int) -> int:
        return 2

    def initial(self, inputs: int, rng: np.random.Generator) -> list[Doubles]:
        return [np.ones(inputs), np.zeros(inputs)]

    def define(self, xp: Any, x: Any, tensors: Iterator[Any]) -> Any:
        centred = x - x.mean(axis=1, keepdims=True)
        variance = (centred**2).mean(axis=1, keepdims=True)
        return centred / xp.sqrt(variance + EPSILON) * next(tensors) + next(tensors)

    def kernels(self) -> Kernels:
        return Kernels(_forward, _input_gradient, _param_gradient)

    def export(self, graph: Graph, x: str, tensors: Iterator[Floats]) -> str:
        return graph("LayerNormalization", x, next(tensors), next(tensors), epsilon=EPSILON)


def normalised(hidden: Sequential) -> Sequential:
    """The same layers, with a `LayerNorm` after each linear one."""
    groups = ((x, LayerNorm()) if isinstance(x, Linear) else (x,) for x in hidden.layers)
    return Sequential(tuple(itertools.chain(*groups)))


@kernel
def _forward(arrays: Arrays) -> None:
    """Compute y, and keep each sample's mean and 1 / std for the backward pass."""
    units, n, means, scales = len(arrays.inputs), arrays.samples, arrays.kept[0], arrays.kept[1]
    share = f32(1 / units)
    for i in range(n):
        means[i] = scales[i] = 0
    for j in range(units):
        x = arrays.inputs[j]
        for i in range(n):
            means[i] += share * x[i]
    for j in range(units):
        x = arrays.inputs[j]
        for i in range(n):
            scales[i] += share * (x[i] - means[i]) * (x[i] - means[i])
    for i in range(n):
        scales[i] = f32(1) / math.sqrt(scales[i] + f32(EPSILON))
    for j in range(units):
        x, y = arrays.inputs[j], arrays.outputs[j]
        gain, bias = arrays.params[j], arrays.params[units + j]
        for i in range(n):
            y[i] = gain * (x[i] - means[i]) * scales[i] + bias


@kernel
def _input_gradient(arrays: Arrays) -> None:
    """dx = (dz - mean(dz) - z * mean(dz * z)) / std, where dz = gain * dy"""
    units, n, means, scales = len(arrays.inputs), arrays.samples, arrays.kept[0], arrays.kept[1]
    mean_dz, mean_dz_z = arrays.kept_grad[0], arrays.kept_grad[1]
    for i in range(n):
        mean_dz[i] = mean_dz_z[i] = 0
    for j in range(units):
        x, dy, share = arrays.inputs[j], arrays.output_grad[j], arrays.params[j] / f32(units)
        for i in range(n):
            mean_dz[i] += share * dy[i]
            mean_dz_z[i] += share * dy[i] * (x[i] - means[i]) * scales[i]
    for j in range(units):
        x, dx, dy = arrays.inputs[j], arrays.input_grad[j], arrays.output_grad[j]
        gain = arrays.params[j]
        for i in range(n):
            z = (x[i] - means[i]) * scales[i]
            dx[i] = (gain * dy[i] - mean_dz[i] - z * mean_dz_z[i]) * scales[i]


@kernel
def _param_gradient(arrays: Arrays) -> None:
    """Summed over the samples:  dgain = dy * z,  dbias = dy"""
    units, means, scales = len(arrays.inputs), arrays.kept[0], arrays.kept[1]
    for j in range(units):
        x, dy = arrays.inputs[j], arrays.output_grad[j]
        gain_grad = bias_grad = f32(0)
        for i in range(arrays.samples):
            gain_grad += dy[i] * (x[i] - means[i]) * scales[i]
            bias_grad += dy[i]
        arrays.param_grad[j] += gain_grad
        arrays.param_grad[units + j] += bias_grad


LAYER = LayerNorm
