"""Kernels from which algorithms compose their losses. They see only a network's outputs."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints
from ...kernels.intrinsics import part
from ...kernels.jit import kernel, view_kernel
from ...policy.heads.distributions import LOG_PROBS, forbid, log_prob, log_softmax, score_gradient
from ...replay.columns import Steps
from .returns import Estimates, Trace, vtrace

# The entries of `Context.sums`: these, then the algorithm's own `terms` from OWN_TERMS on, and
# at the very end the entropy of each choice.
TERMS = ("policy_loss", "value_loss", "entropy")
POLICY_LOSS, VALUE_LOSS, ENTROPY, OWN_TERMS = range(4)


class Context(NamedTuple):
    """All that a loss can read and write, beside the outputs."""

    settings: Any  # the numbers and switches of `Settings`, with the algorithm's own
    trace: Trace
    steps: Steps
    estimates: Estimates  # of the first value
    cuts: Ints  # the row of each final observation; the update fills it first
    groups: Ints  # see policy.heads.distributions
    heads: int  # the number of outputs that the head takes. The values follow them.
    params: Floats
    target_params: Floats  # the same, with the target weights in place of those that have any
    scalars: Floats  # the algorithm's own parameters
    log_std: Floats
    further: Floats = np.zeros((0, 0, 0), np.float32)  # read it with `estimates_of`
    # These are empty tuples where an algorithm has no use for them, which costs it nothing.
    own: Any = ()  # from `Algorithm.prepare`
    next_obs: Any = ()  # of each row, for a stage that looks ahead
    critics: Any = ()  # see critics.py
    # Each shard has its own of these.
    step: int = 0  # the run's gradient steps before this one
    thread: int = 0
    grad: Floats = np.zeros(0, np.float32)  # of the sum of its rows' losses, by `params`
    sums: Doubles = np.zeros(0)


@kernel
def estimates_of(context: Context, value: int) -> Estimates:
    """The estimates of one of the algorithm's `values`, by its place among them."""
    if value == 0:
        return context.estimates
    rows = context.further[value - 1]
    return Estimates(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6])


@view_kernel
def scalar_grad(context: Context) -> Floats:
    """The gradient by `context.scalars`, for a loss to add to."""
    count = len(context.scalars)
    grad: Floats = part(context.grad, len(context.grad) - len(context.log_std) - count, count)
    return grad


@kernel
def log_probs(context: Context, rows: Ints, outputs: Floats, scratch: Floats) -> None:
    """Turn logits into log-probabilities, and leave those of the actions in `scratch[LOG_PROBS]`.

    Every policy gradient begins with this.
    """
    groups, actions = context.groups, context.steps.actions
    forbid(outputs, context.steps.masks, rows)
    log_softmax(groups, outputs, len(rows), scratch)
    log_prob(groups, context.log_std, outputs, actions, rows, scratch[LOG_PROBS])


@kernel
def compute_targets(
    context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats
) -> None:
    """Call `log_probs`, and fill each value's estimates by V-trace. The rows must be in order."""
    log_probs(context, rows, outputs, scratch)
    trace, has_values = context.trace, len(outputs) > context.heads
    for value in range(1 + len(context.further)):
        estimates = estimates_of(context, value)
        for i in range(len(rows)):
            row = rows[i]
            estimates.reference[row] = scratch[LOG_PROBS, i]
            estimates.values[row] = outputs[context.heads + value, i] if has_values else 0
        vtrace(trace, context.steps, estimates, rows[0], rows[0] + len(rows))
        # Only the environment's own rewards are scaled.
        trace = Trace(
            trace.gamma, trace.lam, trace.rho_clip, trace.trace_clip, trace.corrected, 1.0
        )


@kernel
def corrected_advantage(context: Context, row: int) -> float:
    """The advantage times its truncated importance weight."""
    rho, settings = context.estimates.rhos[row], context.settings
    advantage: float = rho * context.estimates.advantages[row]
    # Stale batches keep blaming an action that earlier updates have already turned from.
    # Truncated weights do not stop that, and it can drive a policy to a dead end.
    return 0 if rho < min(settings.rho_floor, settings.rho_clip) and advantage < 0 else advantage


@kernel
def weigh_by_advantage(context: Context, rows: Ints, weights: Floats) -> None:
    """Set the weights of the plain policy gradient: each row's corrected advantage."""
    total = 0.0
    for i in range(len(rows)):
        row = rows[i]
        weights[i] = corrected_advantage(context, row)
        total += weights[i]
    context.sums[POLICY_LOSS] -= total


@kernel
def policy_gradient(
    context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats
) -> None:
    """Write the gradient of L = -weight log pi - entropy_cost H, for `scratch[WEIGHTS]`."""
    groups, actions, cost = context.groups, context.steps.actions, context.settings.entropy_cost
    log_std, sums = context.log_std, context.sums
    std_grad = part(context.grad, len(context.grad) - len(log_std), len(log_std))
    entropies = part(sums, len(sums) - len(groups), len(groups))
    sums[ENTROPY] += score_gradient(
        groups, log_std, outputs, actions, rows, scratch, cost, deltas, std_grad, entropies
    )


@kernel
def value_gradient(context: Context, rows: Ints, outputs: Floats, deltas: Floats) -> None:
    """Write the gradient by each value output V.

    L = value_cost (V - target)^2 / 2,  dL/dV = value_cost (V - target)
    """
    trained = min(context.heads + 1 + len(context.further), len(outputs))
    for output in range(trained, len(outputs)):  # values that have no rewards in this update
        for i in range(len(rows)):
            deltas[output, i] = 0
    for output in range(context.heads, trained):
        targets, squares = estimates_of(context, output - context.heads).targets, 0.0
        for i in range(len(rows)):
            error = outputs[output, i] - targets[rows[i]]
            deltas[output, i] = context.settings.value_cost * error
            squares += error * error
        context.sums[VALUE_LOSS] += 0.5 * squares
