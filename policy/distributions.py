"""Action distributions over a tile's output rows, `heads[head, sample]`.

There are two. With `groups`, the heads are the logits of one categorical choice per group, of
that many options. With none, they are the means of a diagonal Gaussian. Either way an action is
a row of float32, `actions[row, part]`, and sample `i` of the tile belongs to `rows[i]`.
"""

import itertools
import math

import numpy as np

from .arrays import Floats, Ints
from .jit import counted_kernel, kernel

f32 = np.float32
_HALF_LOG_2PI = f32(0.5 * math.log(2 * math.pi))


@kernel
def log_softmax(groups: Ints, heads: Floats, n: int) -> None:
    """Turn logits into log-probabilities in place. The kernels below expect this done."""
    first = 0
    for size in groups:
        for i in range(n):
            top = heads[first, i]
            for j in range(first + 1, first + size):
                top = max(top, heads[j, i])
            total = f32(0)
            for j in range(first, first + size):
                heads[j, i] -= top
                total += math.exp(heads[j, i])
            shift = math.log(total)
            for j in range(first, first + size):
                heads[j, i] -= shift
        first += size


@counted_kernel
def sample(
    groups: Ints,
    log_std: Floats,
    heads: Floats,
    rng: np.random.Generator,
    actions: Floats,
    rows: Ints,
) -> None:
    """Draw an action for each sample."""
    first = 0
    for part in range(len(groups)):
        for i in range(len(rows)):
            left, choice = rng.random(), 0
            for j in range(first, first + groups[part] - 1):
                left -= math.exp(heads[j, i])
                choice += left >= 0
            actions[rows[i], part] = choice
        first += groups[part]
    for part in range(len(log_std)):
        std = math.exp(log_std[part])
        for i in range(len(rows)):
            actions[rows[i], part] = heads[part, i] + std * rng.standard_normal()


@kernel
def log_prob(
    groups: Ints, log_std: Floats, heads: Floats, actions: Floats, rows: Ints, out: Floats
) -> None:
    """Write each action's log-probability to `out[rows]`."""
    for row in rows:
        out[row] = 0
    first = 0
    for part in range(len(groups)):
        for i in range(len(rows)):
            out[rows[i]] += heads[first + int(actions[rows[i], part]), i]
        first += groups[part]
    for part in range(len(log_std)):
        precision = math.exp(-log_std[part])
        for i in range(len(rows)):
            z = (actions[rows[i], part] - heads[part, i]) * precision
            out[rows[i]] -= f32(0.5) * z * z + log_std[part] + _HALF_LOG_2PI


@kernel
def score_gradient(
    groups: Ints,
    log_std: Floats,
    heads: Floats,
    actions: Floats,
    rows: Ints,
    weights: Floats,
    entropy_cost: float,
    deltas: Floats,
    std_grad: Floats,
) -> float:
    """The gradient of -sum(weight * log pi + entropy_cost * entropy). Returns the summed entropy.

    It sets `deltas[head, sample]` and adds to `std_grad`.
    """
    cost = f32(entropy_cost)
    total = 0.0
    first = 0
    for part in range(len(groups)):
        last = first + groups[part]
        for i in range(len(rows)):
            entropy = f32(0)
            for j in range(first, last):
                deltas[j, i] = math.exp(heads[j, i])
                entropy -= deltas[j, i] * heads[j, i]
            for j in range(first, last):
                deltas[j, i] *= weights[i] + cost * (heads[j, i] + entropy)
            deltas[first + int(actions[rows[i], part]), i] -= weights[i]
            total += entropy
        first = last
    for part in range(len(log_std)):
        precision = math.exp(-log_std[part])
        slope = f32(0)
        for i in range(len(rows)):
            z = (actions[rows[i], part] - heads[part, i]) * precision
            deltas[part, i] = -weights[i] * z * precision
            slope += weights[i] * (f32(1) - z * z) - cost
        std_grad[part] += slope
        total += len(rows) * (log_std[part] + _HALF_LOG_2PI + 0.5)
    return total


def mode(groups: Ints, heads: Floats) -> Floats:
    """The likeliest action of each sample, `[sample, part]`."""
    if not len(groups):
        return np.ascontiguousarray(heads.T)
    bounds = itertools.pairwise([0, *itertools.accumulate(groups.tolist())])
    return np.array([heads[a:b].argmax(axis=0) for a, b in bounds], f32).T.copy()
