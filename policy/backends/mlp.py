"""The compiled MLP.

Kernels work on a tile of samples that stays in cache. A tile is `[unit, sample]`: one row for
each input, hidden unit and output, so every elementwise loop runs along a contiguous row.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations, aligned
from ...kernels.intrinsics import call, part
from ...kernels.jit import address_for, kernel
from ...kernels.products import WIDE, add_gradient, apply, padded, propagate
from ...kernels.simd import LINEAR, TANH
from ..distributions import new_scratch
from ..network import Network
from .base import Backend

if TYPE_CHECKING:
    from .onnx_graph import Graph

# Samples in a tile: whole blocks of vector registers, on every processor.
TILE = 192
# An odd number of cache lines apart, the rows spread over all cache sets.
_ROW = TILE + 16
# Handing a shard to another thread costs about a fiftieth of this many multiply-adds.
_SHARD_WORK = 250_000

f32 = np.float32
_NO_ROWS = np.zeros(0, np.int64)


class Mlp(NamedTuple):
    """A network, its weights and its buffers, as kernels take them."""

    layers: Ints
    first_head: int
    params: Floats
    scaling: Doubles
    tile: Floats
    deltas: Floats
    spare: Floats
    scratch: Floats
    forward: int  # its address, so that it is compiled once for actors and the learner


class CompiledBackend(Backend):
    """The MLP in numba. Other kernels run it without a return to Python."""

    def __init__(self, network: Network, policy_only: bool = False) -> None:
        super().__init__(network)
        # With fewer rows, adding up the shards' gradients would cost too much beside making them.
        self.shard_rows = max(_SHARD_WORK // network.size, 64)
        weights = np.zeros(network.size, f32), np.zeros((3, network.inputs))
        tiles = aligned(network.units, _ROW), aligned(network.units, _ROW), aligned(TILE, WIDE)
        layout = network.layers(policy_only), network.first_head
        self.mlp = Mlp(*layout, *weights, *tiles, new_scratch(TILE), 0)
        self._forward_of: dict[Any, int] = {}

    def for_kernels(self, obs: Observations) -> Mlp:
        """The network, for kernels that give it observations of this type."""
        if not (address := self._forward_of.get(obs.dtype)):
            address = self._forward_of[obs.dtype] = address_for(forward, self.mlp, obs, _NO_ROWS)
        if address != self.mlp.forward:
            self.mlp = self.mlp._replace(forward=address)
        return self.mlp

    def initial_params(self, rng: np.random.Generator, head_scale: float = 0.01) -> Floats:
        """Orthogonal weights."""
        net = self._network
        params = np.zeros(net.size - net.stds, f32)
        for _, inputs, target, outputs, offset, activation in net.layers().tolist():
            q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
            q *= np.sign(np.diag(r))
            matrix = q if outputs >= inputs else q.T
            if activation == LINEAR:
                matrix[: net.first_head + net.heads - target] *= head_scale
            else:
                matrix *= np.sqrt(2)
            params[offset : offset + matrix.size] = matrix.ravel()
        return params

    def bind(self, params: Floats, scaling: Doubles) -> None:
        if params is not self.mlp.params or scaling is not self.mlp.scaling:
            self.mlp = self.mlp._replace(params=params, scaling=scaling)

    def outputs(self, obs: Observations) -> Floats:
        out = np.empty((len(self.mlp.tile) - self.mlp.first_head, len(obs)), f32)
        _outputs(self.for_kernels(obs), obs, np.arange(len(obs)), out)
        return out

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


@kernel
def _outputs(mlp: Mlp, obs: Observations, rows: Ints, out: Floats) -> None:
    for start in range(0, len(rows), TILE):
        some = part(rows, start, min(len(rows) - start, TILE))
        call(mlp.forward, (mlp, obs, some))
        for j in range(len(out)):
            for i in range(len(some)):
                out[j, start + i] = mlp.tile[mlp.first_head + j, i]


@kernel
def run(mlp: Mlp, obs: Observations, rows: Ints, then: int, context: Any, grad: Floats) -> None:
    """What `Backend.run` does. With an empty `grad`, there is no backward pass."""
    heads = len(mlp.tile) - mlp.first_head
    outputs, deltas = part(mlp.tile, mlp.first_head, heads), part(mlp.deltas, mlp.first_head, heads)
    for i in range(len(grad)):
        grad[i] = 0
    for stop in range(len(rows), 0, -TILE):
        n = min(stop, TILE)
        some = part(rows, stop - n, n)
        call(mlp.forward, (mlp, obs, some))
        call(then, (context, some, outputs, deltas, mlp.scratch))
        if len(grad):
            backward(mlp, n, grad)


@kernel
def forward(mlp: Mlp, obs: Observations, rows: Ints) -> None:
    """Normalise `obs[rows]` into the tile's inputs, and fill its hidden and output rows."""
    layers, params, scaling, tile = mlp.layers, mlp.params, mlp.scaling, mlp.tile
    n = padded(len(rows))
    for j in range(obs.shape[1]):
        mean, scale, clip = scaling[0, j], f32(scaling[1, j]), f32(scaling[2, j])
        unit = tile[j]
        for i in range(n):  # the padding must be finite, since it enters sums with a weight of 0
            # Centred in float64, so that a large value keeps its last digits.
            unit[i] = obs[np.uint64(rows[i]), j] - mean if i < len(rows) else 0
        for i in range(n):
            x = unit[i] * scale
            unit[i] = clip if x > clip else -clip if x < -clip else x
    for k in range(len(layers)):
        source, inputs, target, outputs = layers[k, 0], layers[k, 1], layers[k, 2], layers[k, 3]
        matrix = part(params, layers[k, 4], outputs, inputs)
        biases = part(params, layers[k, 4] + matrix.size, outputs)
        below, above = part(tile, source, inputs), part(tile, target, outputs)
        apply(matrix, biases, below, above, n, layers[k, 5])


@kernel
def backward(mlp: Mlp, samples: int, grad: Floats) -> None:
    """Add to `grad`, given the loss's gradient by each output in the output rows of `deltas`."""
    layers, tile, deltas, n = mlp.layers, mlp.tile, mlp.deltas, padded(samples)
    for j in range(mlp.first_head, len(deltas)):
        for i in range(samples, n):
            deltas[j, i] = 0
    for k in range(len(layers) - 1, -1, -1):
        source, inputs, target, outputs = layers[k, 0], layers[k, 1], layers[k, 2], layers[k, 3]
        offset = layers[k, 4]
        below, above = part(tile, source, inputs), part(deltas, target, outputs)
        bias_grad = part(grad, offset + outputs * inputs, 1, outputs)
        add_gradient(above, below, n, part(grad, offset, outputs, inputs), bias_grad, mlp.spare)
        if source > 0:
            matrix, behind = part(mlp.params, offset, outputs, inputs), part(deltas, source, inputs)
            propagate(matrix, above, behind, below, n, layers[k - 1, 5])


@kernel
def input_gradient(mlp: Mlp, samples: int, first: int, zeros: Floats) -> None:
    """As `backward` in one tower, but for the gradient by the inputs from `first` on alone.

    It is left in their rows of `deltas`. `zeros` is a tile with as many rows.
    """
    layers, n = mlp.layers, padded(samples)
    for k in range(len(layers) - 1, -1, -1):
        source, inputs, target, outputs = layers[k, 0], layers[k, 1], layers[k, 2], layers[k, 3]
        skipped = 0 if k else first
        matrix = part(mlp.params, layers[k, 4], outputs, inputs)[:, skipped:]
        above = part(mlp.deltas, target, outputs)
        below = part(mlp.deltas, source + skipped, inputs - skipped)
        units = part(mlp.tile, source, inputs) if k else zeros  # where tanh has a slope of 1
        propagate(matrix, above, below, units, n, layers[k - 1, 5] if k else TANH)
