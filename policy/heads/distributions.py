"""Action distributions over a tile's output rows, `heads[head, sample]`.

The first heads are the logits of one categorical choice for each of the `groups`, of that many
options. The rest are the means of a diagonal Gaussian. Log-probabilities and entropies add up. An
action is a row of float32, `actions[row, dim]`: the choices, then the Gaussian's numbers. Sample
`i` of the tile belongs to `rows[i]`.
The innermost loops run over samples, with the rows of `scratch` for what each sample carries.
"""

import math

import numpy as np

from ...core.arrays import Bytes, Doubles, Floats, Ints
from ...kernels.elementary import exp, log
from ...kernels.jit import kernel
from ...kernels.randomness import Stream, normal, uniform
from ..spaces import ActionLayout

f32 = np.float32
_HALF_LOG_2PI = f32(0.5 * math.log(2 * math.pi))
# A log-probability far below what float32 can add to 1.
_NO_CHANCE = f32(-20)
# The logit of an illegal action. It is finite, so that 0 times it is 0.
_ILLEGAL = f32(-1e30)
# The rows of `scratch`, as a loss fills them: each sample's weight in the policy gradient, and its
# action's log-probability. A kernel that takes the whole of `scratch` overwrites both.
WEIGHTS, LOG_PROBS, _SCRATCH_ROWS = range(3)


def new_scratch(samples: int) -> Floats:
    """Allocate the `scratch` of these kernels for a number of samples."""
    return np.zeros((_SCRATCH_ROWS, samples), f32)


@kernel
def forbid(heads: Floats, masks: Bytes, rows: Ints) -> None:
    """Give illegal actions a logit that is never chosen. Without masks, `masks` has no columns."""
    for j in range(masks.shape[1]):
        for i in range(len(rows)):
            heads[j, i] = heads[j, i] if masks[rows[i], j] else _ILLEGAL


@kernel
def log_softmax(groups: Ints, heads: Floats, n: int, scratch: Floats) -> None:
    """Turn logits into log-probabilities in place. The kernels below expect this done."""
    top, total = scratch[WEIGHTS], scratch[LOG_PROBS]
    first = 0
    for size in groups:
        for i in range(n):
            top[i], total[i] = -np.inf, 0
        for j in range(first, first + size):
            head = heads[j]
            for i in range(n):
                top[i] = head[i] if head[i] > top[i] else top[i]
        for j in range(first, first + size):
            head = heads[j]
            for i in range(n):
                head[i] -= top[i]
                total[i] += exp(head[i])
        for i in range(n):
            total[i] = log(total[i])
        for j in range(first, first + size):
            head = heads[j]
            for i in range(n):
                head[i] -= total[i]
        first += size


@kernel
def sample(
    groups: Ints,
    log_std: Floats,
    heads: Floats,
    stream: Stream,
    actions: Floats,
    rows: Ints,
    scratch: Floats,
) -> None:
    """Draw an action for each sample."""
    left, choice = scratch[WEIGHTS], scratch[LOG_PROBS]
    first = 0
    for dim in range(len(groups)):
        for i in range(len(rows)):
            left[i], choice[i] = max(uniform(stream), 1e-30), 0
        for j in range(groups[dim]):
            head = heads[first + j]
            for i in range(len(rows)):
                # What rounding leaves over goes to the last option that has a chance.
                choice[i] = j if left[i] > 0 and head[i] > _NO_CHANCE else choice[i]
                left[i] -= exp(head[i]) if head[i] > _NO_CHANCE else f32(0)
        for i in range(len(rows)):
            actions[rows[i], dim] = choice[i]
        first += groups[dim]
    for dim in range(len(log_std)):
        std, column = math.exp(log_std[dim]), len(groups) + dim
        for i in range(len(rows)):
            actions[rows[i], column] = heads[first + dim, i] + std * normal(stream)


@kernel
def log_prob(
    groups: Ints, log_std: Floats, heads: Floats, actions: Floats, rows: Ints, out: Floats
) -> None:
    """Write each action's log-probability to `out[sample]`."""
    for i in range(len(rows)):
        out[i] = 0
    first = 0
    for dim in range(len(groups)):
        for i in range(len(rows)):
            out[i] += heads[first + int(actions[rows[i], dim]), i]
        first += groups[dim]
    for dim in range(len(log_std)):
        precision, column = math.exp(-log_std[dim]), len(groups) + dim
        for i in range(len(rows)):
            z = (actions[rows[i], column] - heads[first + dim, i]) * precision
            out[i] -= f32(0.5) * z * z + log_std[dim] + _HALF_LOG_2PI


@kernel
def score_gradient(
    groups: Ints,
    log_std: Floats,
    heads: Floats,
    actions: Floats,
    rows: Ints,
    scratch: Floats,
    entropy_cost: float,
    deltas: Floats,
    std_grad: Floats,
    entropies: Doubles,
) -> float:
    """The gradient of -sum(weight * log pi + entropy_cost * entropy). Returns the summed entropy.

    With w = `scratch[WEIGHTS]`, c the cost, H a choice's entropy and z = (a - mean) / std:

        by logit j:  p[j] (w + c (log p[j] + H)) - (w if j was chosen, else 0)
        by a mean:   -w z / std
        by log std:  w (1 - z^2) - c

    It sets `deltas[head, sample]`, and adds to `std_grad` and to the `entropies` of each choice.
    Beside choices, the Gaussian gets no bonus: its entropy has no upper bound, so a bonus that
    suits them would keep it from ever narrowing.
    """
    weights, entropy, cost = scratch[WEIGHTS], scratch[LOG_PROBS], f32(entropy_cost)
    total = 0.0
    first = 0
    for dim in range(len(groups)):
        last = first + groups[dim]
        for i in range(len(rows)):
            entropy[i] = 0
        for j in range(first, last):
            head, delta = heads[j], deltas[j]
            for i in range(len(rows)):
                delta[i] = f32(0) if head[i] < f32(-80) else exp(head[i])  # never subnormal
                entropy[i] -= delta[i] * head[i]
        for j in range(first, last):
            head, delta = heads[j], deltas[j]
            for i in range(len(rows)):
                delta[i] *= weights[i] + cost * (head[i] + entropy[i])
        own = 0.0
        for i in range(len(rows)):
            deltas[first + int(actions[rows[i], dim]), i] -= weights[i]
            own += entropy[i]
        entropies[dim] += own
        total, first = total + own, last
    cost = f32(0) if len(groups) else cost
    for dim in range(len(log_std)):
        precision, column = math.exp(-log_std[dim]), len(groups) + dim
        slope = f32(0)
        for i in range(len(rows)):
            z = (actions[rows[i], column] - heads[first + dim, i]) * precision
            deltas[first + dim, i] = -weights[i] * z * precision
            slope += weights[i] * (f32(1) - z * z) - cost
        std_grad[dim] += slope
        total += len(rows) * (log_std[dim] + _HALF_LOG_2PI + 0.5)
    return total


@kernel
def mode(groups: Ints, heads: Floats, actions: Floats) -> None:
    """Write the likeliest action of each sample."""
    for i in range(len(actions)):
        first = 0
        for dim in range(len(groups)):
            best = first
            for j in range(first + 1, first + groups[dim]):
                best = j if heads[j, i] > heads[best, i] else best
            actions[i, dim], first = best - first, first + groups[dim]
        for dim in range(len(groups), actions.shape[1]):
            actions[i, dim] = heads[first + dim - len(groups), i]


@kernel
def to_commands(layout: ActionLayout, actions: Floats, rows: Ints, commands: Doubles) -> None:
    """Scale and clip `actions[rows[i]]` into `commands[i]`, in the environment's units."""
    for dim in range(actions.shape[1]):
        j = layout.order[dim]
        for i in range(len(rows)):
            value = layout.centre[j] + layout.reach[j] * actions[rows[i], dim]
            commands[i, j] = min(max(value, layout.low[j]), layout.high[j])
