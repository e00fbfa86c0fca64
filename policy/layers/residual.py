"""A residual block (He et al. 2016): y = x + f(x), where f is a sequence of layers."""

from collections.abc import Iterator
from typing import Any

from ...core.arrays import Floats
from ...kernels.intrinsics import move
from ...kernels.jit import kernel
from ..onnx_graph import Graph
from .base import Arrays, Kernels, Layout, Step, nothing
from .sequential import Sequential


class Residual(Sequential, frozen=True):
    """Adds its inputs to the outputs of its layers, which must keep the width."""

    def width(self, inputs: int) -> int:
        if super().width(inputs) != inputs:
            raise ValueError("the layers of a residual block must keep the width")
        return inputs

    def define(self, xp: Any, x: Any, tensors: Iterator[Any]) -> Any:
        return x + super().define(xp, x, tensors)

    def export(self, graph: Graph, x: str, tensors: Iterator[Floats]) -> str:
        return graph("Add", x, super().export(graph, x, tensors))

    def lay_out(self, layout: Layout, inputs: range) -> range:
        outputs = layout.new_units(len(inputs))
        # Backward this step comes last, when the layers have set their share of the gradient.
        layout.steps.append(Step(Kernels(nothing, _add_skipped_gradient), inputs, outputs))
        inner = super().lay_out(layout, inputs)
        layout.steps.append(Step(Kernels(_add, _pass_gradient), inner, outputs, kept=inputs))
        return outputs


@kernel
def _add(arrays: Arrays) -> None:
    """y = f + x. The step's inputs are f, and its kept rows are x."""
    for j in range(len(arrays.outputs)):
        f, x, y = arrays.inputs[j], arrays.kept[j], arrays.outputs[j]
        for i in range(arrays.samples):
            y[i] = f[i] + x[i]


@kernel
def _pass_gradient(arrays: Arrays) -> None:
    """df = dy"""
    move(arrays.input_grad, arrays.output_grad)


@kernel
def _add_skipped_gradient(arrays: Arrays) -> None:
    """dx += dy"""
    for j in range(len(arrays.inputs)):
        dx, dy = arrays.input_grad[j], arrays.output_grad[j]
        for i in range(arrays.samples):
            dx[i] += dy[i]


LAYER = Residual
