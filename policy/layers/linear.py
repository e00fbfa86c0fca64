"""A linear layer: y = W x + b."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ...core.arrays import Doubles, Floats
from ..onnx_graph import Graph
from .base import Layer, Shapes, Width


class Linear(Layer, frozen=True):
    """A linear layer. Most time goes here, so the MLP's own kernels compute it without a call."""

    outputs: Width

    def width(self, inputs: int) -> int:
        return self.outputs

    def shapes(self, inputs: int) -> Shapes:
        return [(self.outputs, inputs), (self.outputs,)]

    def initial(
        self, inputs: int, rng: np.random.Generator, gain: float = math.sqrt(2)
    ) -> list[Doubles]:
        return [gain * orthogonal(rng, self.outputs, inputs), np.zeros(self.outputs)]

    def define(self, xp: Any, x: Any, tensors: Iterator[Any]) -> Any:
        return x @ next(tensors).T + next(tensors)

    def kernels(self) -> None:
        return None

    def export(self, graph: Graph, x: str, tensors: Iterator[Floats]) -> str:
        return graph("Gemm", x, next(tensors), next(tensors), transB=1)

    @classmethod
    def examples(cls, inputs: int) -> list[Self]:
        return [cls(1), cls(inputs + 20)]


def orthogonal(rng: np.random.Generator, outputs: int, inputs: int) -> Doubles:
    """A random matrix whose rows or columns, whichever are fewer, are orthonormal."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    q *= np.sign(np.diag(r))
    return np.asarray(q if outputs >= inputs else q.T, np.float64)


LAYER = Linear
