"""What computes a network. Its parameters are always one flat vector, which the caller owns."""

import abc
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations
from ..network import Network

if TYPE_CHECKING:
    from .onnx_graph import Graph

# A kernel that is given a network's outputs for some rows, and may set the loss's
# gradient by each: kernel(context, rows, outputs[output, sample], deltas[output, sample], scratch).
OutputKernel = Callable[[Any, Ints, Floats, Floats, Floats], None]


class Backend(abc.ABC):
    """One thread's copy of a network."""

    shard_rows: int  # the fewest samples that are worth handing to another thread

    def __init__(self, network: Network) -> None:
        self._network = network

    @abc.abstractmethod
    def initial_params(self, rng: np.random.Generator, head_scale: float = 0.01) -> Floats:
        """A first guess, without the standard deviations. Small heads make a policy explore."""

    @abc.abstractmethod
    def bind(self, params: Floats, scaling: Doubles) -> None:
        """Compute with these weights from now on."""

    @abc.abstractmethod
    def outputs(self, obs: Observations) -> Floats:
        """`[output, sample]` for flattened observations."""

    def advance(self, obs: Observations, states: Floats) -> Floats:
        """The same for the next step of some episodes, whose states it moves on in place."""
        return self.outputs(obs)

    def run(self, obs: Observations, rows: Ints, then: int, context: Any, grad: Floats) -> None:
        """Forward, the output kernel at `then` and, unless `grad` is empty, backward to set it.

        Of the pieces of `obs[rows]` the last comes first, so that returns and their gradient need
        one forward pass. The compiled MLP has a kernel for this instead.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def export(self, graph: "Graph", inputs: str) -> str:
        """Add the network to an ONNX graph. Returns the name of its outputs."""

    def one_thread(self) -> contextlib.AbstractContextManager[Any]:
        """While this holds, its library starts no threads: they would spin on the actors' cores."""
        return contextlib.nullcontext()
