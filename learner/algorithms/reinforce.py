"""REINFORCE (Williams 1992): Monte-Carlo returns of whole episodes, and no critic."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import inner_kernel
from .. import losses
from ..losses import Context
from ..returns import importance, vtrace
from ..update import Update
from . import Algorithm


@inner_kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """The importance weight is taken afresh, so it also covers the steps within an update."""
    estimates = context.estimates
    losses.log_probs(context, rows, outputs, scratch)
    for row in rows:
        estimates.reference[row] = estimates.current[row]
        ratio = importance(context.trace, estimates.current[row] - context.steps.log_probs[row])
        estimates.rhos[row] = min(ratio, context.trace.rho_clip)
    losses.weigh_by_advantage(context, rows, scratch[0])
    losses.policy_gradient(context, rows, outputs, deltas, scratch)


def _update(update: Update) -> None:
    context = update.context
    plain = context.trace._replace(lam=1.0, rho_clip=1.0, trace_clip=1.0, corrected=False)
    vtrace(plain, context.steps, context.estimates, 0, len(context.steps.ends))
    update.standardise_advantages()
    update.descend(loss, shuffle=False)


ALGORITHM = Algorithm(_update, critic=False, whole_episodes=True)
