"""The kernels of an MLP.

They work on a tile of samples that stays in cache. A tile is `[unit, sample]`: one row for each
input, hidden unit and output, so every elementwise loop runs along a contiguous row. Linear layers
and the activations between them are computed here. Any other layer is called by its address.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations
from ...kernels.intrinsics import call, part
from ...kernels.jit import kernel
from ...kernels.products import add_gradient, apply, padded, propagate
from ...kernels.simd import LINEAR
from ..layers.base import Arrays
from .base import CLIP, MEAN, SCALE
from .links import Rest, Tape, Work, run_part

# Samples in a tile: whole blocks of vector registers, on every processor.
TILE = 192
# The length of a tile's rows. An odd number of cache lines apart, they spread over all cache sets.
ROW = TILE + 16
# The columns of a step: the start and the length of its inputs, outputs, kept rows and parameters,
# its fused activation, and the addresses of its kernels, which are 0 for a linear layer.
SOURCE, INPUTS, TARGET, OUTPUTS, KEPT, KEPT_UNITS, OFFSET, SIZE = range(8)
ACTIVATION, FORWARD, BACKWARD = range(8, 11)
# A thread's two tiles: the units' values, and the loss's gradient by them.
UNITS, DELTAS = range(2)
# As the `first_input` of `backward`: no gradient by the inputs is wanted.
NO_INPUTS = 2**62

f32 = np.float32


class CompiledMlp(NamedTuple):
    """An MLP's steps, its weights and one thread's buffers, as kernels take them."""

    steps: Ints
    first_output: int  # the tile's first row that holds an output
    params: Floats
    scaling: Doubles
    tile: Floats
    deltas: Floats  # the loss's gradient by each unit, before any fused activation
    spare: Floats
    scratch: Floats
    forward: int  # the address of `forward`, so that actors and the learner share one compile


class SharedMlp(NamedTuple):
    """An MLP during an update, with buffers for each thread."""

    steps: Ints
    first_output: int
    offset: int  # of its parameters, among the network's
    size: int
    scaling: Doubles
    tiles: Floats  # [thread, UNITS or DELTAS, unit, sample]
    spares: Floats
    scratches: Floats
    forward: int


class TapedMlp(NamedTuple):
    """One thread's MLP that follows another part, and so reads its inputs from a tape."""

    mlp: CompiledMlp
    tape: Tape
    places: Ints  # 0, 1, 2 and so on
    start: int  # the place of the shard's first row
    offset: int  # of its parameters, among the network's
    towers: int


@kernel
def for_thread(shared: SharedMlp, thread: int, params: Floats) -> CompiledMlp:
    """One thread's MLP, with its share of a network's parameters."""
    return CompiledMlp(
        shared.steps,
        shared.first_output,
        part(params, shared.offset, shared.size),
        shared.scaling,
        shared.tiles[thread, UNITS],
        shared.tiles[thread, DELTAS],
        shared.spares[thread],
        shared.scratches[thread],
        shared.forward,
    )


@kernel
def output_rows(mlp: CompiledMlp) -> tuple[Floats, Floats]:
    """The outputs in the tile, and the rows for the gradient by them."""
    count = len(mlp.tile) - mlp.first_output
    return part(mlp.tile, mlp.first_output, count), part(mlp.deltas, mlp.first_output, count)


@kernel
def forward(mlp: CompiledMlp, obs: Observations, rows: Ints) -> None:
    """Normalise `obs[rows]` into the tile's inputs, and fill its hidden and output rows."""
    params, scaling, tile, n = mlp.params, mlp.scaling, mlp.tile, padded(len(rows))
    for j in range(obs.shape[1]):
        mean, scale, clip = scaling[MEAN, j], f32(scaling[SCALE, j]), f32(scaling[CLIP, j])
        unit = tile[j]
        for i in range(n):  # the padding must be finite, since it enters sums with a weight of 0
            # Centred in float64, so that a large value keeps its last digits.
            unit[i] = obs[np.uint64(rows[i]), j] - mean if i < len(rows) else 0
        for i in range(n):
            x = unit[i] * scale
            unit[i] = clip if x > clip else -clip if x < -clip else x
    for k in range(len(mlp.steps)):
        step = mlp.steps[k]
        if step[FORWARD]:
            call(step[FORWARD], (mlp, step, n, params))
            continue
        inputs, outputs = step[INPUTS], step[OUTPUTS]
        matrix = part(params, step[OFFSET], outputs, inputs)
        biases = part(params, step[OFFSET] + matrix.size, outputs)
        below, above = part(tile, step[SOURCE], inputs), part(tile, step[TARGET], outputs)
        apply(matrix, biases, below, above, n, step[ACTIVATION])


@kernel
def backward(mlp: CompiledMlp, steps: Ints, samples: int, grad: Floats, first_input: int) -> None:
    """Go back through whole towers' steps, from the gradient in the output rows of `deltas`.

    It adds to `grad`, unless that is empty. The gradient by the inputs from `first_input` on is
    left in their rows of `deltas`. For a linear layer, y = W x + b with x = activation(u):

        dW += dy x^T,  db += dy,  du = (W^T dy) * activation'(u)
    """
    tile, deltas, n = mlp.tile, mlp.deltas, padded(samples)
    for j in range(mlp.first_output, len(deltas)):
        for i in range(samples, n):
            deltas[j, i] = 0
    for k in range(len(steps) - 1, -1, -1):
        step = steps[k]
        if step[BACKWARD]:
            call(step[BACKWARD], (mlp, step, n, grad))
            continue
        source, inputs, outputs, offset = step[SOURCE], step[INPUTS], step[OUTPUTS], step[OFFSET]
        above = part(deltas, step[TARGET], outputs)
        if len(grad):
            weight_grad = part(grad, offset, outputs, inputs)
            bias_grad = part(grad, offset + weight_grad.size, 1, outputs)
            add_gradient(above, part(tile, source, inputs), n, weight_grad, bias_grad, mlp.spare)
        skipped = 0 if source else first_input
        if skipped < inputs:
            matrix = part(mlp.params, offset, outputs, inputs)[:, skipped:]
            below = part(deltas, source + skipped, inputs - skipped)
            units = part(tile, source + skipped, inputs - skipped)
            propagate(matrix, above, below, units, n, steps[k - 1, ACTIVATION] if k else LINEAR)


@functools.cache
def step_kernels(layer_forward: Any, input_gradient: Any, param_gradient: Any) -> tuple[Any, Any]:
    """The kernels by whose addresses `forward` and `backward` call those of a layer."""

    @kernel
    def step_forward(mlp: CompiledMlp, step: Ints, samples: int, grad: Floats) -> None:
        layer_forward(_arrays(mlp, step, samples, grad))

    @kernel
    def step_backward(mlp: CompiledMlp, step: Ints, samples: int, grad: Floats) -> None:
        arrays = _arrays(mlp, step, samples, grad)
        if len(grad):
            param_gradient(arrays)
        input_gradient(arrays)

    return step_forward, step_backward


@kernel
def _arrays(mlp: CompiledMlp, step: Ints, samples: int, grad: Floats) -> Arrays:
    """The views of the tile, the parameters and their gradients that a step's kernels get."""
    return Arrays(
        samples,
        part(mlp.params, step[OFFSET], step[SIZE]),
        part(grad, step[OFFSET], step[SIZE]),
        part(mlp.tile, step[SOURCE], step[INPUTS]),
        part(mlp.tile, step[TARGET], step[OUTPUTS]),
        part(mlp.tile, step[KEPT], step[KEPT_UNITS]),
        part(mlp.deltas, step[SOURCE], step[INPUTS]),
        part(mlp.deltas, step[TARGET], step[OUTPUTS]),
        part(mlp.deltas, step[KEPT], step[KEPT_UNITS]),
    )


@kernel
def run(
    mlp: CompiledMlp, obs: Observations, rows: Ints, on_outputs: int, context: Any, grad: Floats
) -> None:
    """Run each tile: forward, the kernel `on_outputs` and, unless `grad` is empty, backward.

    The last tile comes first, so that returns and their gradient need one forward pass.
    """
    outputs, deltas = output_rows(mlp)
    for stop in range(len(rows), 0, -TILE):
        n = min(stop, TILE)
        some = part(rows, stop - n, n)
        call(mlp.forward, (mlp, obs, some))
        call(on_outputs, (context, some, outputs, deltas, mlp.scratch))
        if len(grad):
            backward(mlp, mlp.steps, n, grad, NO_INPUTS)


@kernel
def run_from_tape(
    taped: TapedMlp, _obs: Observations, rows: Ints, on_outputs: int, context: Any, grad: Floats
) -> None:
    """Do what `run` does, but read the inputs from a tape, and write their gradient to it."""
    mlp, steps_each = taped.mlp, len(taped.mlp.steps) // taped.towers
    outputs, deltas = output_rows(mlp)
    for stop in range(len(rows), 0, -TILE):
        n = min(stop, TILE)
        place = taped.start + stop - n
        call(mlp.forward, (mlp, taped.tape.values, part(taped.places, place, n)))
        call(on_outputs, (context, part(rows, stop - n, n), outputs, deltas, mlp.scratch))
        slopes = part(taped.tape.slopes, place, n)
        own_grad = part(grad, taped.offset, len(mlp.params))
        for tower in range(taped.towers if len(grad) else 0):
            backward(mlp, part(mlp.steps, tower * steps_each, steps_each), n, own_grad, 0)
            for i in range(n):
                for j in range(slopes.shape[1]):
                    slopes[i, j] = mlp.deltas[j, i] + (slopes[i, j] if tower else f32(0))


@kernel
def only_link(shared: SharedMlp, work: Work) -> None:
    """The link of an MLP that is the whole network. It has `run` inlined."""
    mlp = for_thread(shared, work.thread, work.params)
    run(mlp, work.obs, work.rows, work.on_outputs, work.context, work.grad)


@kernel
def first_link(buffers: tuple[SharedMlp, int, Rest], work: Work) -> None:
    """The link of an MLP that reads the observations for other parts."""
    shared, run_address, rest = buffers
    run_part(run_address, for_thread(shared, work.thread, work.params), work, rest)


@kernel
def later_link(buffers: tuple[SharedMlp, TapedMlp, int, Rest | None], work: Work) -> None:
    """The link of an MLP that follows another part."""
    shared, taped, run_address, rest = buffers
    mlp = for_thread(shared, work.thread, work.params)
    own = TapedMlp(mlp, taped.tape, taped.places, work.start, taped.offset, taped.towers)
    run_part(run_address, own, work, rest)
