"""Behaviour cloning: make the recorded actions likely. The critic learns the recorded returns."""

import math
from typing import ClassVar

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ...policy.heads.distributions import LOG_PROBS, WEIGHTS
from ..algorithm import DESCENT_OPTIONS, Algorithm
from ..losses import actor_critic, stages
from ..losses.actor_critic import POLICY_LOSS, Context

# Cloning a deterministic expert would leave no noise for later training to explore with.
_LEAST_LOG_STD = math.log(0.2)


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """L = -log pi, which is a policy gradient with a weight of 1, and the critic's loss."""
    actor_critic.log_probs(context, rows, outputs, scratch)
    for i in range(len(rows)):
        scratch[WEIGHTS, i] = 1
        context.sums[POLICY_LOSS] -= scratch[LOG_PROBS, i]
    actor_critic.policy_gradient(context, rows, outputs, deltas, scratch)
    actor_critic.value_gradient(context, rows, outputs, deltas)


@kernel
def _keep_noise(context: Context) -> None:
    """Keep the Gaussian's standard deviations from falling below their least value."""
    log_std = context.log_std
    for i in range(len(log_std)):
        log_std[i] = max(log_std[i], _LEAST_LOG_STD)


class Cloning(Algorithm):
    stages = (
        stages.bootstrap,
        stages.forward(actor_critic.compute_targets),
        stages.descend(loss, shuffle=True),
        stages.apply(_keep_noise),
    )
    options = (*DESCENT_OPTIONS, "critic", "value_cost", "gae_lambda")
    # The critic learns plain returns: a dataset has no probabilities to correct by.
    defaults: ClassVar = {"correction": "none", "entropy_cost": 0, "gae_lambda": 1, "lr": 1e-3}
    fine_tuned_by = "ppo"


ALGORITHM = Cloning
