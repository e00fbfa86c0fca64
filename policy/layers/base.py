"""What a layer provides: its shapes, its definition, its kernels and its export."""

import dataclasses
import functools
import importlib
import math
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats
from ...kernels.jit import kernel
from ...kernels.simd import LINEAR
from ..onnx_graph import Graph

Width = Annotated[int, msgspec.Meta(ge=1)]
Shapes = list[tuple[int, ...]]


class Arrays(NamedTuple):
    """What a layer's kernels work on, for one tile of samples.

    All but the parameters are `[unit, sample]`, and only the first `samples` columns count. The
    last few of those may be padding, whose inputs are finite and whose `output_grad` is 0.
    """

    samples: int
    params: Floats  # the layer's tensors, flat and end to end
    param_grad: Floats
    inputs: Floats
    outputs: Floats
    kept: Floats  # rows of its own, for what the forward pass leaves to the backward one
    input_grad: Floats
    output_grad: Floats
    kept_grad: Floats  # as many rows as `kept`, free for the backward pass to use


@kernel
def nothing(arrays: Arrays) -> None:
    """The kernel of a pass in which a layer has no work."""


class Kernels(NamedTuple):
    """A layer's passes. Kernels check no bounds, and cannot allocate."""

    forward: Callable[[Arrays], None]  # sets `outputs`
    input_gradient: Callable[[Arrays], None]  # sets `input_grad`
    param_gradient: Callable[[Arrays], None] = nothing  # adds to `param_grad`


@dataclasses.dataclass
class Step:
    """One call of a layer's kernels, and the rows of the tile that it works on."""

    kernels: Kernels | None  # None for a linear layer, which the MLP's own kernels compute
    inputs: range
    outputs: range
    kept: range = range(0)
    params: range = range(0)  # among those of the MLP
    activation: int = LINEAR  # that is fused into a linear layer


class Layout:
    """Hands out the rows of a tile and the parameters, and lists the steps in their order."""

    def __init__(self, inputs: int) -> None:
        self.units, self.size = inputs, 0
        self.steps: list[Step] = []

    def new_units(self, count: int) -> range:
        """Reserve `count` rows of the tile."""
        self.units += count
        return range(self.units - count, self.units)

    def new_params(self, shapes: Shapes) -> range:
        """Reserve a place among the parameters for tensors of these shapes."""
        start, self.size = self.size, self.size + sum(map(math.prod, shapes))
        return range(start, self.size)


class Layer(msgspec.Struct, frozen=True, tag_field="layer", tag=str.lower):
    """A function of a sample's units. Its fields are stored with the policy.

    A layer has no width of its own, so methods are told the number of its `inputs`. The defaults
    are those of a layer that keeps the width and has no parameters.
    """

    def width(self, inputs: int) -> int:
        """The number of the layer's outputs. Raises `ValueError` if `inputs` does not suit it."""
        return inputs

    def shapes(self, inputs: int) -> Shapes:
        """The shapes of the layer's parameter tensors."""
        return []

    def kept_units(self, inputs: int) -> int:
        """The number of rows that the layer needs in `Arrays.kept`."""
        return 0

    def initial(self, inputs: int, rng: np.random.Generator) -> list[Doubles]:
        """The initial values of the layer's tensors."""
        return []

    def define(self, xp: Any, x: Any, tensors: Iterator[Any]) -> Any:
        """Compute the layer's outputs for `x[sample, unit]`, taking parameters from `tensors`.

        `xp` is NumPy for the contract test, and PyTorch where that computes an MLP.
        """
        raise NotImplementedError

    def kernels(self) -> Kernels | None:
        """The compiled form of `define`, and its gradients."""
        raise NotImplementedError

    def export(self, graph: Graph, x: str, tensors: Iterator[Floats]) -> str:
        """Add `define` to an ONNX graph. Returns the name of the outputs."""
        raise NotImplementedError

    def lay_out(self, layout: Layout, inputs: range) -> range:
        """Add the layer's steps to a layout. Returns the rows of its outputs."""
        kept = layout.new_units(self.kept_units(len(inputs)))
        outputs = layout.new_units(self.width(len(inputs)))
        params = layout.new_params(self.shapes(len(inputs)))
        layout.steps.append(Step(self.kernels(), inputs, outputs, kept, params))
        return outputs

    @classmethod
    def examples(cls, inputs: int) -> list[Self]:
        """Instances for the contract test, each of which takes so many inputs."""
        return [cls()]


@functools.cache
def layer_types() -> dict[str, type[Layer]]:
    """The layers in this folder, by the names under which they are stored."""
    files = pkgutil.iter_modules([Path(__file__).parent])
    modules = (importlib.import_module(f".{file.name}", __package__) for file in files)
    found = (module.LAYER for module in modules if hasattr(module, "LAYER"))
    return {layer.__struct_config__.tag: layer for layer in found}
