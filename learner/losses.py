"""The parts from which algorithms make their losses. They see a network's outputs, never itself."""

from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Doubles, Floats, Ints
from ..kernels.intrinsics import part
from ..kernels.jit import kernel
from ..policy.heads.distributions import forbid, log_prob, log_softmax, score_gradient
from ..replay.columns import Steps
from .returns import Estimates, Trace, vtrace
from .settings import Settings

# The sums that losses keep. Those of each choice's entropy follow.
TERMS = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction")
POLICY, VALUE, ENTROPY, KL, CLIPPED = range(_TERMS := len(TERMS))


class Context(NamedTuple):
    """All that a loss can read and write, beside the outputs."""

    settings: Settings  # its numbers and switches only
    trace: Trace
    steps: Steps
    estimates: Estimates
    cuts: Ints  # the row of each final observation; the update fills it first
    groups: Ints  # see policy.heads.distributions
    heads: int  # the outputs that the head takes. A value may follow them.
    params: Floats
    log_std: Floats  # the last of those
    # These are empty tuples where an algorithm has no use for them, which costs it nothing.
    own: Any = ()  # from `Algorithm.prepare`
    targets: Any = ()  # the parameters, with the target weights in place of those that have any
    next_obs: Any = ()  # of each row, for a stage that looks ahead
    critics: Any = ()  # see critics.py
    # Each shard has its own of these.
    step: int = 0  # the run's gradient steps before this one
    thread: int = 0
    grad: Floats = np.zeros(0, np.float32)  # of the sum of its rows' losses, by `params`
    sums: Doubles = np.zeros(0)


@kernel
def log_probs(context: Context, rows: Ints, outputs: Floats, scratch: Floats) -> None:
    """Turn logits into log-probabilities, and leave those of the actions in `scratch[1]`.

    Every loss begins with this.
    """
    forbid(outputs, context.steps.masks, rows)
    log_softmax(context.groups, outputs, len(rows), scratch)
    log_prob(context.groups, context.log_std, outputs, context.steps.actions, rows, scratch[1])


@kernel
def compute_targets(
    context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats
) -> None:
    """V-trace's targets and advantages under these weights. The rows must be unshuffled."""
    estimates, critic = context.estimates, len(outputs) > context.heads
    log_probs(context, rows, outputs, scratch)
    for i in range(len(rows)):
        row = rows[i]
        estimates.reference[row] = scratch[1, i]
        estimates.values[row] = outputs[context.heads, i] if critic else 0
    vtrace(context.trace, context.steps, estimates, rows[0], rows[0] + len(rows))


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
    """The weights of the plain policy gradient."""
    total = 0.0
    for i in range(len(rows)):
        row = rows[i]
        weights[i] = corrected_advantage(context, row)
        total += weights[i]
    context.sums[POLICY] -= total


@kernel
def policy_gradient(
    context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats
) -> None:
    """Descend `-weight * log pi`, less the entropy bonus. The weights come in `scratch[0]`."""
    groups, actions, cost = context.groups, context.steps.actions, context.settings.entropy_cost
    log_std = context.log_std
    std_grad = part(context.grad, len(context.grad) - len(log_std), len(log_std))
    entropies = part(context.sums, _TERMS, len(groups))
    context.sums[ENTROPY] += score_gradient(
        groups, log_std, outputs, actions, rows, scratch, cost, deltas, std_grad, entropies
    )


@kernel
def value_gradient(context: Context, rows: Ints, outputs: Floats, deltas: Floats) -> None:
    """Descend half the critic's squared error, if there is a critic."""
    if len(outputs) == context.heads:
        return
    squares = 0.0
    for i in range(len(rows)):
        row = rows[i]
        error = outputs[context.heads, i] - context.estimates.targets[row]
        deltas[context.heads, i] = context.settings.value_cost * error
        squares += error * error
    context.sums[VALUE] += 0.5 * squares
