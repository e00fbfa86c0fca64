"""REINFORCE (Williams 1992): Monte-Carlo returns of whole episodes, and no critic."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from .. import losses, stages
from ..losses import Context
from ..returns import Trace, importance, vtrace
from . import Algorithm


@kernel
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


@kernel
def _returns(context: Context) -> None:
    plain = Trace(context.trace.gamma, 1.0, 1.0, 1.0, False, context.trace.reward_scale)
    vtrace(plain, context.steps, context.estimates, 0, len(context.steps.ends))


ALGORITHM = Algorithm(
    [stages.apply(_returns), stages.standardise_advantages, stages.descend(loss, shuffle=False)],
    critic=False,
    whole_episodes=True,
)
