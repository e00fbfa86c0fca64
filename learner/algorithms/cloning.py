"""Behaviour cloning: make the recorded actions likely. The critic learns the recorded returns."""

import math

import numpy as np

from ...core.arrays import Floats, Ints
from ...kernels.jit import inner_kernel
from .. import losses
from ..losses import POLICY, Context
from ..update import Update
from . import Algorithm

# Cloning a deterministic expert would leave no noise for later training to explore with.
_LEAST_LOG_STD = math.log(0.2)


@inner_kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """The negative log-likelihood: a policy gradient with a weight of 1 on every action."""
    losses.log_probs(context, rows, outputs, scratch)
    for i, row in enumerate(rows):
        scratch[0, i] = 1
        context.sums[POLICY] -= context.estimates.current[row]
    losses.policy_gradient(context, rows, outputs, deltas, scratch)
    losses.value_gradient(context, rows, outputs, deltas)


def _update(update: Update) -> None:
    update.bootstrap()
    update.forward(losses.compute_targets)
    update.descend(loss, shuffle=True)
    np.maximum(update.context.log_std, _LEAST_LOG_STD, out=update.context.log_std)


ALGORITHM = Algorithm(_update, fine_tuned_by="ppo")
