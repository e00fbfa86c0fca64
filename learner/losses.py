"""The loss, as a map from network outputs to their gradients. It knows no network.

Every algorithm descends `-weight * log pi`, with `weight = rho * advantage * ratio`. The ratio
compares the weights being trained with those that computed the advantage, so only PPO, which
reuses its advantages, sees one other than 1.
"""

from typing import NamedTuple

from ..policy.arrays import Doubles, Floats, Ints
from ..policy.distributions import score_gradient
from ..policy.elementary import exp
from ..policy.jit import inner_kernel
from .returns import Batch

# The sums that the loss kernel keeps.
TERMS = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction")
POLICY, VALUE, ENTROPY, KL, CLIPPED = range(len(TERMS))


class Loss(NamedTuple):
    """The constants of the loss."""

    groups: Ints  # see policy.distributions
    heads: int
    rho_floor: float
    ppo_clip: float
    entropy_cost: float
    value_cost: float


@inner_kernel
def output_gradient(
    loss: Loss,
    batch: Batch,
    rows: Ints,
    log_std: Floats,
    outputs: Floats,
    deltas: Floats,
    std_grad: Floats,
    scratch: Floats,
    sums: Doubles,
) -> None:
    """Set `deltas[output, sample]` to the summed loss's gradient."""
    weights = scratch[0]
    policy = kl = clipped = 0.0
    for i in range(len(rows)):
        row = rows[i]
        advantage = batch.rhos[row] * batch.advantages[row]
        # Stale batches keep blaming an action that earlier updates have already turned from.
        # Truncated weights do not stop that, and it can drive a policy to a dead end.
        if batch.rhos[row] < loss.rho_floor and advantage < 0:
            advantage = 0
        shift = batch.current[row] - batch.reference[row]
        ratio = exp(shift)
        # Schulman et al. 2017, equation 7: a ratio that has moved far enough has no gradient.
        bounded = min(max(ratio, 1 - loss.ppo_clip), 1 + loss.ppo_clip)
        weights[i] = 0 if bounded * advantage < ratio * advantage else ratio * advantage
        policy -= min(bounded * advantage, ratio * advantage)
        kl += ratio - 1 - shift
        clipped += bounded != ratio
    sums[POLICY] += policy
    sums[KL] += kl
    sums[CLIPPED] += clipped
    sums[ENTROPY] += score_gradient(
        loss.groups,
        log_std,
        outputs,
        batch.actions,
        rows,
        scratch,
        loss.entropy_cost,
        deltas,
        std_grad,
    )
    if len(outputs) > loss.heads:
        squares = 0.0
        for i in range(len(rows)):
            error = outputs[loss.heads, i] - batch.targets[rows[i]]
            deltas[loss.heads, i] = loss.value_cost * error
            squares += error * error
        sums[VALUE] += 0.5 * squares
