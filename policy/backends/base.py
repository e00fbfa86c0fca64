"""What computes a network. Its parameters are always one flat vector, which the caller owns."""

import abc
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba import types

from ...core.arrays import Floats, Ints, Observations
from ...kernels.intrinsics import address_of, caller
from ..network import Network

if TYPE_CHECKING:
    from .onnx_graph import Graph

# An `inner_kernel` that is given a network's outputs for some rows, and may set the loss's
# gradient by each: kernel(context, rows, outputs[output, sample], deltas[output, sample], scratch).
OutputKernel = Callable[[Any, Ints, Floats, Floats, Floats], None]

call_output_kernel = caller(types.void)


class Backend(abc.ABC):
    """One thread's copy of a network."""

    shard_rows: int  # the fewest samples that are worth handing to another thread

    def __init__(self, network: Network) -> None:
        self._network = network
        self._addresses: dict[OutputKernel, int] = {}

    @abc.abstractmethod
    def initial_params(self, rng: np.random.Generator) -> Floats:
        """A first guess at the parameters, without the standard deviations."""

    @abc.abstractmethod
    def bind(self, params: Floats, scaling: Floats) -> None:
        """Compute with these weights from now on."""

    @abc.abstractmethod
    def outputs(self, obs: Observations) -> Floats:
        """`[output, sample]` for flattened observations."""

    @abc.abstractmethod
    def run(
        self, obs: Observations, rows: Ints, then: OutputKernel, context: Any, grad: Floats | None
    ) -> None:
        """Forward, `then` and, given a `grad` to set, backward, over pieces of `obs[rows]`.

        The last piece comes first, so that returns and their gradient need one forward pass.
        """

    @abc.abstractmethod
    def export(self, graph: "Graph", inputs: str) -> str:
        """Add the network to an ONNX graph. Returns the name of its outputs."""

    def one_thread(self) -> contextlib.AbstractContextManager[Any]:
        """While this holds, its library starts no threads: they would spin on the actors' cores."""
        return contextlib.nullcontext()

    def _address(self, function: OutputKernel, context: Any) -> int:
        """Compiles the kernel if need be. Its context must keep the type that it first had."""
        if function not in self._addresses:
            table, rows = types.float32[:, ::1], types.int64[::1]
            signature = types.void(numba.typeof(context), rows, table, table, table)
            self._addresses[function] = address_of(function, signature)
        return self._addresses[function]
