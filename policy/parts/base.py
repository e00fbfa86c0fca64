"""What every part of a network provides: a description to store, and a backend that computes it."""

import abc
import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats, Observations

if TYPE_CHECKING:
    from .links import Link, Rest, Setup
    from .onnx_graph import Graph

Width = Annotated[int, msgspec.Meta(ge=1)]
Shapes = list[tuple[int, ...]]
# A kernel that is given a network's outputs for some rows, and may set the loss's
# gradient by each: kernel(context, rows, outputs[output, sample], deltas[output, sample], scratch).
OutputKernel = Callable[..., None]


class Place(NamedTuple):
    """Where and how PyTorch computes."""

    device: str = "cpu"
    precision: str = "float32"


class Part(msgspec.Struct, frozen=True, tag_field="part", tag=str.lower):
    """From `inputs` numbers a sample to `outputs`, by way of `units` in all."""

    def shapes(self) -> Shapes:
        """Of the tensors that make up its parameters."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The number of its parameters."""
        return sum(map(math.prod, self.shapes()))


class Backend(abc.ABC):
    """Computes a part, on parameters that the caller owns."""

    shard_rows = 64  # the fewest samples that are worth handing to another thread

    @abc.abstractmethod
    def initial_params(self, rng: np.random.Generator, small: int | None) -> Floats:
        """The first `small` outputs start near 0, so that a policy explores. None: it is inner."""

    @abc.abstractmethod
    def bind(self, params: Floats, scaling: Doubles) -> None:
        """Compute with these weights from now on, even as they change in place."""

    @abc.abstractmethod
    def outputs(self, inputs: Observations, states: Floats) -> Floats:
        """`[output, sample]`, for the next step of some episodes. It moves their `states` on."""

    @abc.abstractmethod
    def link(self, setup: "Setup", offset: int, rest: "Rest | None") -> "Link":
        """Its forward and backward pass for an update. Its parameters start at `offset`."""

    @abc.abstractmethod
    def export(self, graph: "Graph", inputs: str) -> str:
        """Add it to an ONNX graph. Returns the name of its outputs."""

    def one_thread(self) -> contextlib.AbstractContextManager[Any]:
        """While this holds, its library starts no threads: they would spin on the actors' cores."""
        return contextlib.nullcontext()


def unscaled(columns: int) -> Doubles:
    """The scaling that leaves inputs as they are."""
    return np.array([[0], [1], [np.inf]]).repeat(columns, 1)


def orthogonal(rng: np.random.Generator, outputs: int, inputs: int) -> Doubles:
    """A random matrix whose rows or columns, whichever are fewer, are orthonormal."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    q *= np.sign(np.diag(r))
    return np.asarray(q if outputs >= inputs else q.T, np.float64)
