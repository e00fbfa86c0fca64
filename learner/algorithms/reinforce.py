"""REINFORCE (Williams 1992): Monte-Carlo returns of whole episodes, and no critic."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ...policy.heads.distributions import LOG_PROBS, WEIGHTS
from ..algorithm import POLICY_GRADIENT_OPTIONS, Algorithm
from ..losses import actor_critic, stages
from ..losses.actor_critic import Context
from ..losses.returns import Trace, importance, vtrace


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """L = -rho G log pi - entropy_cost H, where G is the standardised return.

    The importance weight rho is taken afresh, so it also covers the steps within an update.
    """
    estimates = context.estimates
    actor_critic.log_probs(context, rows, outputs, scratch)
    for i in range(len(rows)):
        row = rows[i]
        estimates.reference[row] = scratch[LOG_PROBS, i]
        ratio = importance(context.trace, scratch[LOG_PROBS, i] - context.steps.log_probs[row])
        estimates.rhos[row] = min(ratio, context.trace.rho_clip)
    actor_critic.weigh_by_advantage(context, rows, scratch[WEIGHTS])
    actor_critic.policy_gradient(context, rows, outputs, deltas, scratch)


@kernel
def _returns(context: Context) -> None:
    """Set each advantage to the plain discounted return."""
    plain = Trace(
        context.trace.gamma,
        lam=1.0,
        rho_clip=1.0,
        trace_clip=1.0,
        corrected=False,
        reward_scale=context.trace.reward_scale,
    )
    vtrace(plain, context.steps, context.estimates, 0, len(context.steps.ends))


class Reinforce(Algorithm):
    stages = (
        stages.apply(_returns),
        stages.standardise_advantages,
        stages.descend(loss, shuffle=False),
    )
    values = ()
    options = (*POLICY_GRADIENT_OPTIONS, "episode_cap")
    whole_episodes = True

    def measure(self, scalars: Floats) -> dict[str, float | None]:
        return {"explained_variance": None}


ALGORITHM = Reinforce
