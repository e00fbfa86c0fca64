"""The forward and backward pass of a CNN, over a tile of samples.

A layer's units for the tile lie together, as `[sample, position, channel]`. Observations stay as
they came: a few at a time become floats, just before a convolution reads them.
"""

from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Doubles, Floats, Ints, Observations
from ....kernels.convolution import Patches, multiply
from ....kernels.intrinsics import call, part
from ....kernels.jit import kernel
from ....kernels.simd import DOTS, dot_block
from ..base import CLIP, MEAN, SCALE

f32 = np.float32
# This many of a dense layer's inputs are multiplied at a time, to keep their weights in cache.
_INPUTS_AT_ONCE = 1024
# The two halves of `Cnn.heads`: the network's outputs, and the loss's gradient by them.
OUTPUTS, DELTAS = range(2)
# The columns of `Cnn.pieces`. An item size of 0 stands for that of the observations' dtype.
_FIRST_BYTE, _ITEM_SIZE, _FIRST_INPUT, _INPUTS = range(4)


class LayerInfo(NamedTuple):
    """What kernels know of a layer. `Cnn.layers` has a row of these numbers for each."""

    source: int  # its first unit, or its first row of `Cnn.pieces`
    pieces: int  # the number of pieces that it reads, or 0 if it reads units
    width: int  # the numbers that it reads of one sample
    target: int  # the first unit that it writes
    offset: int  # where its parameters start
    inputs: int  # the numbers that it reads at one position
    outputs: int
    positions: int
    group: int  # the samples that a convolution takes at a time. 0: it is dense.
    table: int  # where its tables start: taps, the weight of each, and a group's corners
    adds: int  # 1 if another layer has written its target
    relu: int
    head: int  # the first of the network's outputs that it gives, or -1


class Cnn(NamedTuple):
    """Layers, their weights and one thread's buffers, as kernels take them."""

    layers: Ints
    tables: Ints
    pieces: Ints  # a row for each piece of an observation that a layer reads
    pixel_scales: Floats  # of each piece, or 0 where `scaling` applies
    tile: int  # the most samples at a time
    params: Floats
    scaling: Doubles
    units: Floats
    slopes: Floats  # the loss's gradient by each unit
    inputs: Floats  # the normalised observations of one group of samples
    rounded: Floats  # `scaling` for bytes, which need no more digits
    filters: Floats  # one convolution's weights or their gradient, in the order of its taps
    heads: Floats  # [OUTPUTS or DELTAS, output, sample]
    scratch: Floats
    forward: int  # the address of `forward`, so that actors and the learner share one compile


@kernel
def run(
    cnn: Cnn, obs: Observations, rows: Ints, on_outputs: int, context: Any, grad: Floats
) -> None:
    """Run each tile, last first: forward, `on_outputs` and, unless `grad` is empty, backward."""
    for stop in range(len(rows), 0, -cnn.tile):
        n = min(stop, cnn.tile)
        some = part(rows, stop - n, n)
        call(cnn.forward, (cnn, obs, some))
        call(on_outputs, (context, some, cnn.heads[OUTPUTS], cnn.heads[DELTAS], cnn.scratch))
        if len(grad):
            _backward(cnn, obs, some, grad)


@kernel
def forward(cnn: Cnn, obs: Observations, rows: Ints) -> None:
    """Fill the units and the outputs for `obs[rows]`."""
    n = len(rows)
    for k in range(0 if cnn.pixel_scales.all() else 3):
        exact, rounded = cnn.scaling[k], cnn.rounded[k]
        for j in range(len(exact)):
            rounded[j] = exact[j]
    for k in range(len(cnn.layers)):
        layer = _layer_info(cnn.layers[k])
        weights = part(cnn.params, layer.offset, layer.outputs, layer.inputs)
        biases = part(cnn.params, layer.offset + weights.size, 1, layer.outputs)
        above = part(cnn.units, layer.target * cnn.tile, n * layer.positions, layer.outputs)
        if layer.group:
            _convolve(cnn, layer, obs, rows, weights, biases, above)
        else:
            below = part(cnn.units, layer.source * cnn.tile, n, layer.inputs)
            _dense(layer, below, weights, biases, above)
        for j in range(layer.outputs if layer.head >= 0 else 0):
            for i in range(n):
                cnn.heads[OUTPUTS, layer.head + j, i] = above[i, j]


@kernel
def _backward(cnn: Cnn, obs: Observations, rows: Ints, grad: Floats) -> None:
    """Add to `grad`, given the loss's gradient by each output in `heads[DELTAS]`.

    For y = relu(W x + b), where x is a sample or one of its patches, and du = dy where y > 0:

        dW += du x^T,  db += du,  dx += W^T du
    """
    n = len(rows)
    for k in range(len(cnn.layers) - 1, -1, -1):
        layer = _layer_info(cnn.layers[k])
        start, count = layer.target * cnn.tile, n * layer.positions
        above = part(cnn.slopes, start, count, layer.outputs)
        for j in range(layer.outputs if layer.head >= 0 else 0):
            for i in range(n):
                above[i, j] = cnn.heads[DELTAS, layer.head + j, i]
        slopes, units = part(cnn.slopes, start, above.size), part(cnn.units, start, above.size)
        for i in range(above.size if layer.relu else 0):
            slopes[i] = slopes[i] if units[i] > 0 else f32(0)
        weights = part(cnn.params, layer.offset, layer.outputs, layer.inputs)
        weight_grad = part(grad, layer.offset, layer.outputs, layer.inputs)
        _add_rows(above, part(grad, layer.offset + weights.size, layer.outputs))
        if not layer.pieces:
            _clear(part(cnn.slopes, layer.source * cnn.tile, n * layer.width))
        if layer.group:
            _add_filter_gradient(cnn, layer, obs, rows, above, weight_grad)
            if not layer.pieces:
                _add_input_gradient(cnn, layer, n, weights, above)
        else:
            below = part(cnn.units, layer.source * cnn.tile, n, layer.inputs)
            multiply(above.T, below, weight_grad, layer.outputs, None)
            input_slopes = part(cnn.slopes, layer.source * cnn.tile, n, layer.inputs)
            multiply(above, weights, input_slopes, n, None)


@kernel
def _layer_info(r: Ints) -> LayerInfo:
    return LayerInfo(
        r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9], r[10], r[11], r[12]
    )


@kernel
def _clear(numbers: Floats) -> None:
    for i in range(len(numbers)):
        numbers[i] = 0


@kernel
def _add_rows(matrix: Floats, total: Floats) -> None:
    """Add the sum of the matrix's rows to `total`."""
    for i in range(len(matrix)):
        row = matrix[i]
        for j in range(len(total)):
            total[j] += row[j]


@kernel
def _dense(layer: LayerInfo, below: Floats, weights: Floats, biases: Floats, above: Floats) -> None:
    """Apply a dense layer to `below[sample, input]`, and write `above[sample, output]`."""
    for i in range(len(above)):
        for j in range(layer.outputs):
            above[i, j] = biases[0, j] + (above[i, j] if layer.adds else f32(0))
    for start in range(0, layer.inputs, _INPUTS_AT_ONCE):
        some, their_weights = below[:, start:], weights[:, start:]
        for j in range(0, layer.outputs, 4):
            for i in range(0, len(above), DOTS):
                dot_block(
                    some, their_weights, above, i, j, min(layer.inputs - start, _INPUTS_AT_ONCE)
                )
    for i in range(len(above) if layer.relu else 0):
        for j in range(layer.outputs):
            above[i, j] = f32(0) if above[i, j] < 0 else above[i, j]


@kernel
def _convolve(
    cnn: Cnn,
    layer: LayerInfo,
    obs: Observations,
    rows: Ints,
    weights: Floats,
    biases: Floats,
    above: Floats,
) -> None:
    """Apply a convolution and its ReLU to the samples, a group at a time, and write `above`."""
    filters, order = part(cnn.filters, 0, layer.inputs, layer.outputs), layer.table + layer.inputs
    for tap in range(layer.inputs):
        for j in range(layer.outputs):
            filters[tap, j] = weights[j, cnn.tables[order + tap]]
    for first in range(0, len(rows), layer.group):
        start, count = _load_group(cnn, layer, obs, rows, first)
        patches = _patches(cnn, layer, cnn.inputs if layer.pieces else cnn.units, start, count)
        out = part(above, first * layer.positions, len(patches.rows))
        multiply(patches, filters, out, len(out), biases)


@kernel
def _add_filter_gradient(
    cnn: Cnn, layer: LayerInfo, obs: Observations, rows: Ints, above: Floats, grad: Floats
) -> None:
    """Add a convolution's weight gradient to `grad`, given that by its outputs in `above`."""
    total, order = part(cnn.filters, 0, layer.inputs, layer.outputs), layer.table + layer.inputs
    _clear(part(cnn.filters, 0, total.size))
    for first in range(0, len(rows), layer.group):
        start, count = _load_group(cnn, layer, obs, rows, first)
        patches = _patches(cnn, layer, cnn.inputs if layer.pieces else cnn.units, start, count)
        transposed = Patches(patches.numbers, patches.columns, patches.rows)
        slopes = part(above, first * layer.positions, len(patches.rows))
        multiply(transposed, slopes, total, layer.inputs, None)
    for tap in range(layer.inputs):
        for j in range(layer.outputs):
            grad[j, cnn.tables[order + tap]] += total[tap, j]


@kernel
def _add_input_gradient(cnn: Cnn, layer: LayerInfo, n: int, weights: Floats, above: Floats) -> None:
    """Add the gradient by a convolution's inputs to `cnn.slopes`, patch by patch."""
    filters, order = part(cnn.filters, 0, layer.outputs, layer.inputs), layer.table + layer.inputs
    for j in range(layer.outputs):
        for tap in range(layer.inputs):
            filters[j, tap] = weights[j, cnn.tables[order + tap]]
    for first in range(0, n, layer.group):
        start = layer.source * cnn.tile + first * layer.width
        patches = _patches(cnn, layer, cnn.slopes, start, min(n - first, layer.group))
        slopes = part(above, first * layer.positions, len(patches.rows))
        multiply(slopes, filters, patches, len(slopes), None)


@kernel
def _patches(cnn: Cnn, layer: LayerInfo, numbers: Floats, start: int, samples: int) -> Patches:
    """The patches of some samples that lie in `numbers` from `start` on, as a matrix."""
    corners = part(cnn.tables, layer.table + 2 * layer.inputs, samples * layer.positions)
    taps = part(cnn.tables, layer.table, layer.inputs)
    return Patches(part(numbers, start, samples * layer.width), corners, taps)


@kernel
def _load_group(
    cnn: Cnn, layer: LayerInfo, obs: Observations, rows: Ints, first: int
) -> tuple[int, int]:
    """Make a group's inputs ready. Returns where they start, and the number of its samples.

    A layer that reads observations gets them normalised into `cnn.inputs`. Any other finds its
    inputs in `cnn.units`.
    """
    count, filled = min(len(rows) - first, layer.group), 0
    if not layer.pieces:
        return layer.source * cnn.tile + first * layer.width, count
    for i in range(first, first + count):
        row = obs[rows[i]].view(np.uint8)
        for piece in range(layer.source, layer.source + layer.pieces):
            size = cnn.pieces[piece, _ITEM_SIZE] or obs.itemsize
            out = part(cnn.inputs, filled, cnn.pieces[piece, _INPUTS])
            raw = part(row, cnn.pieces[piece, _FIRST_BYTE], size * len(out))
            if size == 1:
                _scale(cnn, piece, raw, cnn.rounded, out)
            elif size == 4:
                _scale(cnn, piece, raw.view(np.float32), cnn.scaling, out)
            else:
                _scale(cnn, piece, raw.view(np.float64), cnn.scaling, out)
            filled += len(out)
    return 0, count


@kernel
def _scale(cnn: Cnn, piece: int, values: Any, scaling: Any, out: Floats) -> None:
    """Normalise one piece of an observation into `out`, by its pixel scale or by `scaling`."""
    pixel_scale = cnn.pixel_scales[piece]
    if pixel_scale > 0:
        for j in range(len(out)):
            out[j] = f32(values[j]) * pixel_scale
        return
    start, n = cnn.pieces[piece, _FIRST_INPUT], len(out)
    means, scales = part(scaling[MEAN], start, n), part(scaling[SCALE], start, n)
    clips = part(scaling[CLIP], start, n)
    for j in range(n):
        x, clip = (values[j] - means[j]) * scales[j], clips[j]
        out[j] = clip if x > clip else -clip if x < -clip else x
