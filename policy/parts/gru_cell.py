"""A gated recurrent unit (Cho et al. 2014), in the form that cuDNN and PyTorch give it.

    reset, keep = sigmoid(x + u), in their thirds of x and of u = state @ matrix + biases
    candidate = tanh(x + reset * u), in the last third
    state = keep * state + (1 - keep) * candidate

Here arrays are `[step, unit]`, and loops run over units. So stretches need not be of one length
or run side by side, and a small minibatch costs no more for each step than a large one.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...kernels.elementary import exp
from ...kernels.intrinsics import matmul, move, part
from ...kernels.jit import kernel

f32 = np.float32


class Cell(NamedTuple):
    """A GRU's weights, or their gradient."""

    matrix: Floats  # [unit, 3 * unit]
    biases: Floats


class History(NamedTuple):
    """What the backward pass needs of each step of the forward one."""

    gates: Floats  # x, then the three gates, then the gradient by x
    products: Floats  # u, then the gradient by it
    before: Floats  # the state
    after: Floats
    slopes: Floats  # the gradient by `after`


@kernel
def _sigmoid(x: np.float32) -> np.float32:
    return f32(f32(1) / (f32(1) + exp(-x)))


@kernel
def step(cell: Cell, gates: Floats, products: Floats, before: Floats, after: Floats) -> None:
    """Compute the state `after` from `before` and from x in `gates`. Both may be one array."""
    n, matrix = len(before), cell.matrix
    move(products, cell.biases)
    # Four rows at a time, or storing the sums would take longer than making them.
    for k in range(0, n - 3, 4):
        a, b, c, d = before[k], before[k + 1], before[k + 2], before[k + 3]
        w, x, y, z = matrix[k], matrix[k + 1], matrix[k + 2], matrix[k + 3]
        for j in range(len(products)):
            products[j] += a * w[j] + b * x[j] + c * y[j] + d * z[j]
    for k in range(n - n % 4, n):
        for j in range(len(products)):
            products[j] += before[k] * matrix[k, j]
    for j in range(2 * n):
        gates[j] = _sigmoid(gates[j] + products[j])
    keep, candidate, u = part(gates, n, n), part(gates, 2 * n, n), part(products, 2 * n, n)
    for j in range(n):
        candidate[j] = f32(2) * _sigmoid(f32(2) * (candidate[j] + gates[j] * u[j])) - f32(1)
    for j in range(n):
        after[j] = candidate[j] + keep[j] * (before[j] - candidate[j])


@kernel
def forward(cell: Cell, history: History, rows: Ints, starts: Ints, states: Floats) -> None:
    """Run through whole stretches. A row that begins one has its state in `states[starts[row]]`."""
    for i in range(len(rows)):
        start = starts[rows[i]]
        move(history.before[i], states[start] if start >= 0 else history.after[i - 1])
        step(cell, history.gates[i], history.products[i], history.before[i], history.after[i])


@kernel
def backward(cell: Cell, history: History, rows: Ints, starts: Ints, grad: Cell) -> None:
    """Go back through time, as far as each stretch's start, and set `grad`.

    With r, z and c for reset, keep and candidate, h for the state before and s for the gradient by
    the state after, the gradients by the three sums are:

        dc = s (1 - z) (1 - c^2),  dz = s (h - c) z (1 - z),  dr = dc u r (1 - r)

    These three are dx. du is the same with dc r in place of dc, and dh = s z + matrix @ du.
    """
    n, matrix = len(cell.matrix), cell.matrix
    for j in range(3 * n):
        grad.biases[j] = 0
    for i in range(len(rows) - 1, -1, -1):
        x, u = history.gates[i], history.products[i]
        slope, before = history.slopes[i], history.before[i]
        reset, keep, candidate = part(x, 0, n), part(x, n, n), part(x, 2 * n, n)
        last = part(u, 2 * n, n)
        for j in range(n):
            r, z, c, by_state = reset[j], keep[j], candidate[j], slope[j]
            candidate[j] = by_candidate = by_state * (f32(1) - z) * (f32(1) - c * c)
            keep[j] = by_state * (before[j] - c) * z * (f32(1) - z)
            reset[j] = by_candidate * last[j] * r * (f32(1) - r)
            last[j], slope[j] = by_candidate * r, by_state * z
        move(u, part(x, 0, 2 * n))
        for j in range(3 * n):
            grad.biases[j] += u[j]
        if starts[rows[i]] < 0:
            _pass_back(matrix, u, slope, history.slopes[i - 1])
    matmul(history.before, True, history.products, False, grad.matrix, False, n, 3 * n, len(rows))


@kernel
def _pass_back(matrix: Floats, u: Floats, kept: Floats, earlier: Floats) -> None:
    """earlier += kept + matrix @ u."""
    n = len(kept)
    for k in range(0, n - 3, 4):
        w, x, y, z = matrix[k], matrix[k + 1], matrix[k + 2], matrix[k + 3]
        a = b = c = d = f32(0)
        for j in range(len(u)):
            a, b, c, d = a + w[j] * u[j], b + x[j] * u[j], c + y[j] * u[j], d + z[j] * u[j]
        kept[k], kept[k + 1] = kept[k] + a, kept[k + 1] + b
        kept[k + 2], kept[k + 3] = kept[k + 2] + c, kept[k + 3] + d
    for k in range(n - n % 4, n):
        for j in range(len(u)):
            kept[k] += matrix[k, j] * u[j]
    for k in range(n):
        earlier[k] += kept[k]
