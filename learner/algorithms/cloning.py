"""Behaviour cloning: make the recorded actions likely. The critic learns the recorded returns."""

import math

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from .. import losses, stages
from ..algorithm import Algorithm
from ..losses import POLICY, Context

# Cloning a deterministic expert would leave no noise for later training to explore with.
_LEAST_LOG_STD = math.log(0.2)


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """The negative log-likelihood: a policy gradient with a weight of 1 on every action."""
    losses.log_probs(context, rows, outputs, scratch)
    for i in range(len(rows)):
        scratch[0, i] = 1
        context.sums[POLICY] -= scratch[1, i]
    losses.policy_gradient(context, rows, outputs, deltas, scratch)
    losses.value_gradient(context, rows, outputs, deltas)


@kernel
def _keep_noise(context: Context) -> None:
    log_std = context.log_std
    for i in range(len(log_std)):
        log_std[i] = max(log_std[i], _LEAST_LOG_STD)


class Cloning(Algorithm):
    stages = (
        stages.bootstrap,
        stages.forward(losses.compute_targets),
        stages.descend(loss, shuffle=True),
        stages.apply(_keep_noise),
    )
    fine_tuned_by = "ppo"


ALGORITHM = Cloning
