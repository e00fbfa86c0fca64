"""The compiled MLP.

Kernels work on a tile of samples that stays in cache. A tile is `[unit, sample]`: one row for
each input, hidden unit and output, so every elementwise loop runs along a contiguous row.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints, Observations
from ...kernels.elementary import tanh
from ...kernels.jit import inner_kernel, kernel
from ...kernels.products import add_outer, apply
from ..distributions import new_scratch
from ..network import LINEAR, RELU, TANH, Network
from .base import Backend, OutputKernel, call_output_kernel

if TYPE_CHECKING:
    from .onnx_graph import Graph

# Samples in a tile: whole blocks of vector registers, on every processor.
TILE = 192
# An odd number of cache lines apart, the rows spread over all cache sets.
_ROW = TILE + 16
# Handing a shard to another thread costs about as much as this many multiply-adds.
_SHARD_WORK = 8_000_000

f32 = np.float32
_NO_GRAD = np.zeros(0, f32)


class Mlp(NamedTuple):
    """A network, its weights and its buffers, as kernels take them."""

    layers: Ints
    first_head: int
    params: Floats
    scaling: Floats
    tile: Floats
    scratch: Floats


class CompiledBackend(Backend):
    """The MLP in numba. Other kernels may call `forward` on its `mlp` themselves."""

    def __init__(self, network: Network, policy_only: bool = False) -> None:
        super().__init__(network)
        self.shard_rows = max(_SHARD_WORK // network.size, TILE)
        weights = np.zeros(network.size, f32), np.zeros((3, network.inputs), f32)
        buffers = _new_tile(network.units), new_scratch(TILE)
        self.mlp = Mlp(network.layers(policy_only), network.first_head, *weights, *buffers)
        self._deltas = _new_tile(network.units)

    def initial_params(self, rng: np.random.Generator) -> Floats:
        """Orthogonal weights, with small policy heads so that the first policy explores."""
        net = self._network
        params = np.zeros(net.size - net.stds, f32)
        for _, inputs, target, outputs, offset, activation in net.layers().tolist():
            q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
            q *= np.sign(np.diag(r))
            matrix = q if outputs >= inputs else q.T
            if activation == LINEAR:
                matrix[: net.first_head + net.heads - target] *= 0.01
            else:
                matrix *= np.sqrt(2)
            params[offset : offset + matrix.size] = matrix.ravel()
        return params

    def bind(self, params: Floats, scaling: Floats) -> None:
        if params is not self.mlp.params or scaling is not self.mlp.scaling:
            self.mlp = self.mlp._replace(params=params, scaling=scaling)

    def outputs(self, obs: Observations) -> Floats:
        out = np.empty((len(self.mlp.tile) - self.mlp.first_head, len(obs)), f32)
        _outputs(self.mlp, obs, np.arange(len(obs)), out)
        return out

    def run(
        self, obs: Observations, rows: Ints, then: OutputKernel, context: Any, grad: Floats | None
    ) -> None:
        address, grad = self._address(then, context), _NO_GRAD if grad is None else grad
        _run(self.mlp, obs, rows, address, context, self._deltas, grad)

    def export(self, graph: "Graph", inputs: str) -> str:
        params, units, outputs = self.mlp.params, {0: inputs}, []
        for source, width, target, count, offset, activation in self.mlp.layers.tolist():
            biases = offset + count * width
            matrix = params[offset:biases].reshape(count, width)
            layer = graph("Gemm", units[source], matrix, params[biases : biases + count], transB=1)
            if activation == LINEAR:
                outputs.append(layer)
            else:
                units[target] = graph("Tanh" if activation == TANH else "Relu", layer)
        return graph("Concat", *outputs, axis=1)


def _new_tile(units: int) -> Floats:
    """Its rows start on cache lines."""
    spare = np.zeros(units * _ROW + 16, f32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + units * _ROW].reshape(units, _ROW)


@kernel
def _outputs(mlp: Mlp, obs: Observations, rows: Ints, out: Floats) -> None:
    for start in range(0, len(rows), TILE):
        some = rows[start : start + TILE]
        forward(mlp, obs, some)
        for j in range(len(out)):
            for i in range(len(some)):
                out[j, start + i] = mlp.tile[mlp.first_head + j, i]


@kernel
def _run(
    mlp: Mlp, obs: Observations, rows: Ints, then: int, context: Any, deltas: Floats, grad: Floats
) -> None:
    outputs, output_deltas = mlp.tile[mlp.first_head :], deltas[mlp.first_head :]
    grad.fill(0)
    for stop in range(len(rows), 0, -TILE):
        some = rows[max(stop - TILE, 0) : stop]
        forward(mlp, obs, some)
        call_output_kernel(then, (context, some, outputs, output_deltas, mlp.scratch))
        if len(grad):
            backward(mlp, deltas, len(some), grad)


@inner_kernel
def forward(mlp: Mlp, obs: Observations, rows: Ints) -> None:
    """Normalise `obs[rows]` into the tile's inputs, and fill its hidden and output rows."""
    layers, params, scaling, tile, n = mlp.layers, mlp.params, mlp.scaling, mlp.tile, len(rows)
    for j in range(obs.shape[1]):
        mean, scale, clip = scaling[0, j], scaling[1, j], scaling[2, j]
        unit = tile[j]
        for i in range(n):
            x = (obs[rows[i], j] - mean) * scale
            unit[i] = clip if x > clip else -clip if x < -clip else x
    for k in range(len(layers)):
        source, inputs, target, outputs, offset, activation = layers[k]
        biases = offset + outputs * inputs
        matrix = params[offset:biases].reshape(outputs, inputs)
        apply(matrix, np.False_, tile[source : source + inputs], tile[target : target + outputs], n)
        for j in range(outputs):
            unit, bias = tile[target + j], params[biases + j]
            if activation == TANH:
                for i in range(n):
                    unit[i] = tanh(unit[i] + bias)
            else:
                floor = f32(0) if activation == RELU else f32(-np.inf)
                for i in range(n):
                    x = unit[i] + bias
                    unit[i] = floor if x < floor else x


@inner_kernel
def backward(mlp: Mlp, deltas: Floats, n: int, grad: Floats) -> None:
    """Add to `grad`, given the loss's gradient by each output in the output rows of `deltas`."""
    layers, params, tile = mlp.layers, mlp.params, mlp.tile
    for k in range(len(layers) - 1, -1, -1):
        source, inputs, target, outputs, offset, activation = layers[k]
        biases = offset + outputs * inputs
        for j in range(outputs):
            unit, delta = tile[target + j], deltas[target + j]
            total = f32(0)
            for i in range(n):
                if activation == TANH:
                    delta[i] *= f32(1) - unit[i] * unit[i]
                elif activation == RELU:
                    delta[i] *= f32(1) if unit[i] > 0 else f32(0)
                total += delta[i]
            grad[biases + j] += total
        below, above = tile[source : source + inputs], deltas[target : target + outputs]
        add_outer(above, below, n, grad[offset:biases].reshape(outputs, inputs))
        if source > 0:
            matrix = params[offset:biases].reshape(outputs, inputs)
            apply(matrix, np.True_, above, deltas[source : source + inputs], n)
