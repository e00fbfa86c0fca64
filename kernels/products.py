"""A dense layer's passes over a tile: through BLAS, unless the layer is small or narrow.

BLAS copies both operands into its own order first, which such a layer never pays back. Such a
layer is multiplied in place, a block of registers at a time. `below` and `above` are the layer's
input and output side, as `[unit, sample]`, and `n` is the number of samples after `padded`.
"""

from ..core.arrays import Floats
from .intrinsics import matmul, part
from .jit import kernel
from .simd import (
    DOTS,
    LANES,
    LINEAR,
    NARROW_ROWS,
    NARROW_VECTORS,
    RELU,
    RELU_SLOPE,
    ROWS,
    TANH,
    TANH_SLOPE,
    WIDE_VECTORS,
    dot_block,
    product_block,
    sum_block,
    transpose_block,
)

_SIZES = (ROWS, WIDE_VECTORS), (NARROW_ROWS, NARROW_VECTORS)
WIDE, NARROW = (vectors * LANES for _, vectors in _SIZES)
_wide_layer, _narrow_layer = (product_block(*size, (TANH, RELU)) for size in _SIZES)
_wide_back, _narrow_back = (product_block(*size, (TANH_SLOPE, RELU_SLOPE)) for size in _SIZES)
_wide_outer, _narrow_outer = (product_block(*size, ()) for size in _SIZES)
# With the registers of AVX-512, the blocks keep up with BLAS for longer.
_MOST_WEIGHTS = 256 * 256 if LANES == 16 else 128 * 128


@kernel
def padded(samples: int) -> int:
    """The fewest columns that hold these samples and that blocks cover exactly."""
    return NARROW if samples < NARROW else -(-samples // LANES) * LANES


@kernel
def _takes_wide(left: int) -> bool:
    """Whether the next block is a wide one, when `left` columns remain to be covered."""
    return left == WIDE or left >= WIDE + NARROW


@kernel
def _suits_blas(matrix: Floats, n: int) -> bool:
    """Whether BLAS multiplies this matrix with `n` samples faster than the blocks do."""
    # Copying the weights pays only over many samples, or where they do not fit in the cache.
    most = _MOST_WEIGHTS if n >= 128 else 256 * 256
    return matrix.size > most and matrix.shape[0] > 16 and matrix.shape[1] > 16


@kernel
def apply(
    matrix: Floats, biases: Floats, below: Floats, above: Floats, n: int, activation: int
) -> None:
    """The forward pass: above = activation(matrix @ below + biases)."""
    blas = _suits_blas(matrix, n)
    if blas:  # the blocks then only add the biases and apply the activation
        matmul(matrix, False, below, False, above, False, len(above), n, len(below))
    inner, col = 0 if blas else len(below), 0
    while col < n:
        wide = _takes_wide(n - col)
        for row in range(0, len(above), ROWS if wide else NARROW_ROWS):
            if wide:
                _wide_layer(matrix, below, above, row, col, inner, biases, blas, activation, above)
            else:
                _narrow_layer(
                    matrix, below, above, row, col, inner, biases, blas, activation, above
                )
        col += WIDE if wide else NARROW


@kernel
def propagate(
    matrix: Floats, above: Floats, below: Floats, units: Floats, n: int, activation: int
) -> None:
    """The gradient by the inputs: below = matrix.T @ above * the activation's slope at `units`."""
    slope = TANH_SLOPE if activation == TANH else RELU_SLOPE if activation == RELU else LINEAR
    blas = _suits_blas(matrix, n)
    if blas:
        matmul(matrix, True, above, False, below, False, len(below), n, len(above))
    weights, inner, column = matrix.T, 0 if blas else len(above), 0
    while column < n:
        wide = _takes_wide(n - column)
        for row in range(0, len(below), ROWS if wide else NARROW_ROWS):
            if wide:
                _wide_back(weights, above, below, row, column, inner, None, blas, slope, units)
            else:
                _narrow_back(weights, above, below, row, column, inner, None, blas, slope, units)
        column += WIDE if wide else NARROW


@kernel
def add_gradient(
    above: Floats, below: Floats, n: int, grad: Floats, bias_grad: Floats, spare: Floats
) -> None:
    """The gradient by the parameters: grad += above @ below.T, bias_grad += above's row sums.

    `spare` has room for `n` by WIDE numbers.
    """
    for row in range(0, len(above), 4):
        sum_block(above, bias_grad, row, n)
    if _suits_blas(grad, n):
        matmul(above, False, below, True, grad, True, len(above), len(below), n)
        return
    # A dot product ends with a sum across a vector, which costs more than a transpose that many
    # rows share.
    is_worth_it = len(above) > 8 and len(below) >= NARROW
    transposed, first = len(below) // LANES * LANES if is_worth_it else 0, 0
    while first < transposed:
        wide = _takes_wide(transposed - first)
        strip, out = part(below, first, WIDE if wide else NARROW), grad[:, first:]
        for row in range(0, len(strip), LANES):
            for column in range(0, n, LANES):
                transpose_block(strip, spare, row, column)
        for row in range(0, len(above), ROWS if wide else NARROW_ROWS):
            if wide:
                _wide_outer(above, spare, out, row, 0, n, None, True, LINEAR, out)
            else:
                _narrow_outer(above, spare, out, row, 0, n, None, True, LINEAR, out)
        first += len(strip)
    for j in range(0, len(above), DOTS):
        for k in range(transposed, len(below), 4):
            dot_block(above, below, grad, j, k, n)
