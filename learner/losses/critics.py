"""What a loss can do with a network's critics, which value an observation and an action.

All of it is for the rows that the loss was given: sample `i` belongs to `rows[i]`.
"""

from typing import NamedTuple

from ...core.arrays import Floats, Ints, Observations
from ...kernels.intrinsics import call, move, part
from ...kernels.jit import kernel, view_kernel
from ...kernels.products import padded
from ...policy.model import Model
from ...policy.parts.links import LinkContext
from ...policy.parts.mlp_kernels import (
    DELTAS,
    NO_INPUTS,
    UNITS,
    CompiledMlp,
    SharedMlp,
    backward,
    for_thread,
)
from ...replay.columns import TERMINATED
from .actor_critic import VALUE_LOSS, Context


class Critics(NamedTuple):
    """A network's critics as kernels take them, in `context.critics`."""

    nets: tuple[SharedMlp, ...]
    no_obs: Observations  # empty, so that `forward` takes the inputs as they lie in the tile
    backward: int  # the kernel's address

    @classmethod
    def of(cls, model: Model, update: LinkContext) -> "Critics":
        """A model's critics, ready for one update."""
        obs, first = update.work.obs, model.critics[0].compiled
        pairs = zip(model.critics, model.offsets[len(model.parts) :], strict=False)
        return cls(
            nets=tuple(critic.for_threads(obs, update.threads, offset) for critic, offset in pairs),
            no_obs=obs[:0, :0].copy(),
            backward=update.address(backward, first, first.steps, 0, first.params, 0),
        )


@view_kernel
def actions(context: Context) -> Floats:
    """The critics' action inputs, `[dimension, sample]`. Write actions from -1 to 1 here."""
    tile = context.critics.nets[0].tiles[context.thread, UNITS]
    rows: Floats = part(tile, context.steps.obs.shape[1], context.steps.actions.shape[1])
    return rows


@kernel
def evaluate(context: Context, rows: Ints) -> None:
    """Have each critic value `actions` in the rows' observations."""
    _forward(context, context.steps.obs, rows, context.params)


@kernel
def evaluate_targets(context: Context, rows: Ints) -> None:
    """Have each critic value `actions` in the next observations, with any target weights."""
    _forward(context, context.next_obs, rows, context.target_params)


@view_kernel
def values(context: Context, critic: int) -> Floats:
    """The values that a critic has last computed, one for each sample."""
    net = context.critics.nets[critic]
    row: Floats = net.tiles[context.thread, UNITS, net.first_output]
    return row


@view_kernel
def deltas(context: Context, critic: int) -> Floats:
    """The row to which a loss writes its gradient by a critic's values, for `action_gradient`."""
    net = context.critics.nets[critic]
    row: Floats = net.tiles[context.thread, DELTAS, net.first_output]
    return row


@view_kernel
def action_gradient(context: Context, critic: int, samples: int) -> Floats:
    """Compute the gradient by the actions, `[dimension, sample]`, from a critic's `deltas`."""
    mlp, inputs = _critic_mlp(context, critic, context.params), context.steps.obs.shape[1]
    call(context.critics.backward, (mlp, mlp.steps, samples, part(context.grad, 0, 0), inputs))
    rows: Floats = part(mlp.deltas, inputs, context.steps.actions.shape[1])
    return rows


@kernel
def set_target(context: Context, row: int, next_value: float) -> None:
    """Set a row's target to its reward plus, unless it terminated, the discounted `next_value`."""
    steps, trace = context.steps, context.trace
    later = 0 if steps.ends[row] == TERMINATED else trace.gamma * next_value
    context.estimates.targets[row] = steps.rewards[row] * trace.reward_scale + later


@kernel
def fit(context: Context, rows: Ints) -> None:
    """Add each critic's gradient on the actions that were taken, which overwrite `actions`.

    L = (Q - target)^2 / 2,  dL/dQ = Q - target
    """
    taken, nets = actions(context), context.critics.nets
    for j in range(len(taken)):
        for i, row in enumerate(rows):
            taken[j, i] = context.steps.actions[row, j]
    evaluate(context, rows)
    for k in range(len(nets)):
        found, errors, squares = values(context, k), deltas(context, k), 0.0
        for i, row in enumerate(rows):
            context.estimates.values[row] = found[i]
            errors[i] = error = found[i] - context.estimates.targets[row]
            squares += error * error
        context.sums[VALUE_LOSS] += 0.5 * squares / len(nets)
        mlp = _critic_mlp(context, k, context.params)
        grad = part(context.grad, nets[k].offset, nets[k].size)
        call(context.critics.backward, (mlp, mlp.steps, len(rows), grad, NO_INPUTS))


@kernel
def _critic_mlp(context: Context, critic: int, params: Floats) -> CompiledMlp:
    """A critic with these parameters, and with the buffers of this thread."""
    return for_thread(context.critics.nets[critic], context.thread, params)


@kernel
def _forward(context: Context, obs: Observations, rows: Ints, params: Floats) -> None:
    """Run all critics forward. The first normalises the observations, and the others copy them."""
    first, n = _critic_mlp(context, 0, params), padded(len(rows))
    for k in range(len(context.critics.nets)):
        mlp = _critic_mlp(context, k, params)
        for j in range(mlp.scaling.shape[1] if k else 0):
            move(mlp.tile[j], part(first.tile[j], 0, n))
        call(mlp.forward, (mlp, context.critics.no_obs if k else obs, rows))
