"""The kernels of dense layers.

They work on a tile of samples that stays in cache. A tile is `[unit, sample]`: one row for each
input, hidden unit and output, so every elementwise loop runs along a contiguous row.
"""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations
from ...kernels.intrinsics import call, part
from ...kernels.jit import kernel
from ...kernels.products import add_gradient, apply, padded, propagate
from ...kernels.simd import TANH

# Samples in a tile: whole blocks of vector registers, on every processor.
TILE = 192
# An odd number of cache lines apart, the rows spread over all cache sets.
ROW = TILE + 16
f32 = np.float32


class Mlp(NamedTuple):
    """Dense layers, their weights and their buffers, as kernels take them."""

    layers: Ints
    first_head: int
    params: Floats
    scaling: Doubles
    tile: Floats
    deltas: Floats
    spare: Floats
    scratch: Floats
    forward: int  # its address, so that it is compiled once for actors and the learner


class Mlps(NamedTuple):
    """The same for an update, with buffers for each thread."""

    layers: Ints
    first_head: int
    offset: int  # of its parameters, among the network's
    size: int
    scaling: Doubles
    tiles: Floats  # [thread, 2, unit, sample]
    spares: Floats
    scratches: Floats
    forward: int


@kernel
def own_mlp(mlps: Mlps, thread: int, params: Floats) -> Mlp:
    """One thread's, with its share of a network's parameters."""
    return Mlp(
        mlps.layers,
        mlps.first_head,
        part(params, mlps.offset, mlps.size),
        mlps.scaling,
        mlps.tiles[thread, 0],
        mlps.tiles[thread, 1],
        mlps.spares[thread],
        mlps.scratches[thread],
        mlps.forward,
    )


@kernel
def output_rows(mlp: Mlp) -> tuple[Floats, Floats]:
    """Those of its tile, and of its deltas."""
    count = len(mlp.tile) - mlp.first_head
    return part(mlp.tile, mlp.first_head, count), part(mlp.deltas, mlp.first_head, count)


@kernel
def fill_outputs(mlp: Mlp, obs: Observations, rows: Ints, out: Floats) -> None:
    """Write `[output, sample]`."""
    for start in range(0, len(rows), TILE):
        some = part(rows, start, min(len(rows) - start, TILE))
        call(mlp.forward, (mlp, obs, some))
        for j in range(len(out)):
            for i in range(len(some)):
                out[j, start + i] = mlp.tile[mlp.first_head + j, i]


@kernel
def run(
    mlp: Mlp, obs: Observations, rows: Ints, on_outputs: int, context: Any, grad: Floats
) -> None:
    """Forward, an output kernel and, unless `grad` is empty, backward to add to it.

    The last tile comes first, so that returns and their gradient need one forward pass.
    """
    outputs, deltas = output_rows(mlp)
    for stop in range(len(rows), 0, -TILE):
        n = min(stop, TILE)
        some = part(rows, stop - n, n)
        call(mlp.forward, (mlp, obs, some))
        call(on_outputs, (context, some, outputs, deltas, mlp.scratch))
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
