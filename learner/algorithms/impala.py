"""IMPALA (Espeholt et al. 2018): an actor-critic on V-trace targets."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ...policy.heads.distributions import WEIGHTS
from ..algorithm import Algorithm
from ..losses import actor_critic, stages
from ..losses.actor_critic import Context


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """L = -rho advantage log pi - entropy_cost H + value_cost (V - target)^2 / 2

    Targets come from the weights being trained, so one forward pass serves them and the gradient.
    """
    actor_critic.compute_targets(context, rows, outputs, deltas, scratch)
    actor_critic.weigh_by_advantage(context, rows, scratch[WEIGHTS])
    actor_critic.policy_gradient(context, rows, outputs, deltas, scratch)
    actor_critic.value_gradient(context, rows, outputs, deltas)


class Impala(Algorithm):
    stages = (stages.bootstrap, stages.descend(loss, shuffle=False))
    plays_games = True


ALGORITHM = Impala
