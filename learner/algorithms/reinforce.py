"""REINFORCE (Williams 1992): Monte-Carlo returns of whole episodes, and no critic."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ...policy.network import Blueprint, Network
from .. import losses, stages
from ..algorithm import POLICY_GRADIENT_OPTIONS, Algorithm
from ..losses import Context
from ..returns import Trace, importance, vtrace


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """The importance weight is taken afresh, so it also covers the steps within an update."""
    estimates = context.estimates
    losses.log_probs(context, rows, outputs, scratch)
    for i in range(len(rows)):
        row = rows[i]
        estimates.reference[row] = scratch[1, i]
        ratio = importance(context.trace, scratch[1, i] - context.steps.log_probs[row])
        estimates.rhos[row] = min(ratio, context.trace.rho_clip)
    losses.weigh_by_advantage(context, rows, scratch[0])
    losses.policy_gradient(context, rows, outputs, deltas, scratch)


@kernel
def _returns(context: Context) -> None:
    plain = Trace(context.trace.gamma, 1.0, 1.0, 1.0, False, context.trace.reward_scale)
    vtrace(plain, context.steps, context.estimates, 0, len(context.steps.ends))


class Reinforce(Algorithm):
    stages = (
        stages.apply(_returns),
        stages.standardise_advantages,
        stages.descend(loss, shuffle=False),
    )
    options = (*POLICY_GRADIENT_OPTIONS, "episode_cap")
    whole_episodes = True

    def network(self, blueprint: Blueprint) -> Network:
        head = blueprint.stochastic_head()
        return Network(blueprint.parts(head.outputs), head)

    def measure(self, scalars: Floats) -> dict[str, float | None]:
        return {"explained_variance": None}


ALGORITHM = Reinforce
