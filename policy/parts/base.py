"""What every part of a network provides: a record to store, and a backend that computes it."""

import abc
import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats, Observations
from ..layers.base import Shapes
from ..onnx_graph import Graph
from .links import Link, LinkContext, Rest

# A kernel that is given a network's outputs for some rows, and may set the loss's
# gradient by each: kernel(context, rows, outputs[output, sample], deltas[output, sample], scratch).
OutputKernel = Callable[..., None]


# The rows of a `scaling`, which turns an input x into clip((x - MEAN) * SCALE, -CLIP, CLIP).
MEAN, SCALE, CLIP = range(3)


class Place(NamedTuple):
    """Where and how PyTorch computes."""

    device: str = "cpu"
    precision: str = "float32"


class Part(msgspec.Struct, frozen=True, tag_field="part", tag=str.lower):
    """The record of a part. Each kind also has `inputs`, `outputs` and `units`.

    These count a sample's numbers: those that go in, that come out, and that it takes up in all.
    """

    def shapes(self) -> Shapes:
        """The shapes of the part's parameter tensors."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The number of the part's parameters."""
        return sum(map(math.prod, self.shapes()))


class Backend(abc.ABC):
    """Computes a part, on parameters that the caller owns."""

    shard_rows = 64  # the fewest samples that are worth handing to another thread

    @abc.abstractmethod
    def initial_params(self, rng: np.random.Generator, near_zero: int | None) -> Floats:
        """Draw initial parameters, with which the first `near_zero` outputs start near 0.

        That makes a new policy explore. A part that another follows is given None.
        """

    @abc.abstractmethod
    def bind(self, params: Floats, scaling: Doubles) -> None:
        """Compute with these weights from now on, even as they change in place."""

    @abc.abstractmethod
    def outputs(self, inputs: Observations, states: Floats) -> Floats:
        """Compute `[output, sample]` for one step of some episodes, and advance their `states`."""

    @abc.abstractmethod
    def link(self, update: LinkContext, offset: int, rest: Rest | None) -> Link:
        """Prepare both passes for an update. The part's parameters start at `offset`."""

    @abc.abstractmethod
    def export(self, graph: Graph, inputs: str) -> str:
        """Add the part to an ONNX graph. Returns the name of its outputs."""

    def one_thread(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which the library starts no threads, which would take actors' cores."""
        return contextlib.nullcontext()


def unscaled(columns: int) -> Doubles:
    """The `scaling` that leaves this many inputs as they are."""
    return np.array([[0], [1], [np.inf]]).repeat(columns, 1)
