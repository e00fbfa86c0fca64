"""IMPALA (Espeholt et al. 2018): an actor-critic on V-trace targets."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from .. import losses, stages
from ..algorithm import Algorithm
from ..losses import Context


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """Targets come from the weights being trained, so one forward pass serves both."""
    losses.compute_targets(context, rows, outputs, deltas, scratch)
    losses.weigh_by_advantage(context, rows, scratch[0])
    losses.policy_gradient(context, rows, outputs, deltas, scratch)
    losses.value_gradient(context, rows, outputs, deltas)


class Impala(Algorithm):
    stages = (stages.bootstrap, stages.descend(loss, shuffle=False))
    plays_games = True


ALGORITHM = Impala
