"""An activation function, applied to each unit."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np

from ...core.arrays import Floats
from ...kernels.elementary import exp
from ...kernels.jit import kernel
from ...kernels.simd import RELU, TANH
from ..onnx_graph import Graph
from .base import Arrays, Kernels, Layer

f32 = np.float32


class Activation(Layer, frozen=True):
    """Tanh or ReLU. Between two linear layers it is fused into those, without its own kernels."""

    function: Literal["tanh", "relu"]

    @property
    def fused(self) -> int:
        """The code by which the products in kernels/simd.py know the function."""
        return TANH if self.function == "tanh" else RELU

    def define(self, xp: Any, x: Any, tensors: Iterator[Any]) -> Any:
        return xp.tanh(x) if self.function == "tanh" else x * (x > 0)

    def kernels(self) -> Kernels:
        if self.function == "tanh":
            return Kernels(_tanh, _tanh_gradient)
        return Kernels(_relu, _relu_gradient)

    def export(self, graph: Graph, x: str, tensors: Iterator[Floats]) -> str:
        return graph(self.function.capitalize(), x)

    @classmethod
    def examples(cls, inputs: int) -> list[Self]:
        return [cls("tanh"), cls("relu")]


@kernel
def _tanh(arrays: Arrays) -> None:
    """y = 2 / (1 + exp(-2x)) - 1"""
    for j in range(len(arrays.inputs)):
        x, y = arrays.inputs[j], arrays.outputs[j]
        for i in range(arrays.samples):
            y[i] = f32(2) / (f32(1) + exp(f32(-2) * x[i])) - f32(1)


@kernel
def _tanh_gradient(arrays: Arrays) -> None:
    """dx = dy (1 - y^2)"""
    for j in range(len(arrays.inputs)):
        y, dx, dy = arrays.outputs[j], arrays.input_grad[j], arrays.output_grad[j]
        for i in range(arrays.samples):
            dx[i] = dy[i] * (f32(1) - y[i] * y[i])


@kernel
def _relu(arrays: Arrays) -> None:
    """y = max(x, 0), written so that NaN stays NaN."""
    for j in range(len(arrays.inputs)):
        x, y = arrays.inputs[j], arrays.outputs[j]
        for i in range(arrays.samples):
            y[i] = f32(0) if x[i] < 0 else x[i]


@kernel
def _relu_gradient(arrays: Arrays) -> None:
    """dx = dy where y > 0, and 0 elsewhere."""
    for j in range(len(arrays.inputs)):
        y, dx, dy = arrays.outputs[j], arrays.input_grad[j], arrays.output_grad[j]
        for i in range(arrays.samples):
            dx[i] = dy[i] if y[i] > 0 else f32(0)


LAYER = Activation
