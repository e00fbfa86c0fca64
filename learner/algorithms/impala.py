"""IMPALA (Espeholt et al. 2018): an actor-critic on V-trace targets."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import inner_kernel
from .. import losses
from ..losses import Context
from ..update import Update
from . import Algorithm


@inner_kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """Targets come from the weights being trained, so one forward pass serves both."""
    losses.compute_targets(context, rows, outputs, deltas, scratch)
    losses.weigh_by_advantage(context, rows, scratch[0])
    losses.policy_gradient(context, rows, outputs, deltas, scratch)
    losses.value_gradient(context, rows, outputs, deltas)


def _update(update: Update) -> None:
    update.bootstrap()
    update.descend(loss, shuffle=False)


ALGORITHM = Algorithm(_update)
