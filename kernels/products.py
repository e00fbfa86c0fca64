"""A layer's matrix products on a tile: through BLAS, unless the layer is small or narrow.

BLAS copies both operands into its own order first, which such a layer never pays back. Those
are multiplied where they lie, a block of registers at a time. Blocks run past a tile's last
sample to a whole vector; what they write there is never read.
"""

import numpy as np

from ..core.arrays import Floats
from .intrinsics import matmul
from .jit import inner_kernel
from .simd import DEPTH, DOTS, LANES, ROWS, dot_block, product_block

_wide_block, _thin_block = product_block(DEPTH), product_block(1)
# With the registers of AVX-512, the blocks keep up with BLAS for longer.
_MOST_WEIGHTS = 256 * 256 if LANES == 16 else 128 * 128


@inner_kernel
def _suits_blas(rows: int, columns: int) -> bool:
    return rows * columns > _MOST_WEIGHTS and rows > 16 and columns > 16


@inner_kernel
def apply(matrix: Floats, flip: np.bool_, below: Floats, above: Floats, n: int) -> None:
    """above = matrix @ below over `n` samples or, with `flip`, the transpose @ below."""
    if _suits_blas(len(above), len(below)):
        matmul(matrix, bool(flip), below[:, :n], False, above[:, :n], False)
        return
    oriented = matrix.T if flip else matrix
    column = 0
    while column < n:
        wide = n - column > (DEPTH - 1) * LANES
        for row in range(0, len(above), ROWS):
            if wide:
                _wide_block(oriented, below, above, row, column)
            else:
                _thin_block(oriented, below, above, row, column)
        column += DEPTH * LANES if wide else LANES


@inner_kernel
def add_outer(above: Floats, below: Floats, n: int, grad: Floats) -> None:
    """grad += above @ the transpose of below, over `n` samples."""
    if _suits_blas(len(above), len(below)):
        matmul(above[:, :n], False, below[:, :n], True, grad, True)
        return
    for j in range(0, len(above), DOTS):
        for k in range(0, len(below), ROWS):
            dot_block(above, below, grad, j, k, n)
