"""The stages of which an algorithm composes its update."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ...policy.parts.base import OutputKernel
from .actor_critic import Context, estimates_of

BOOTSTRAP, FORWARD, APPLY, DESCEND, DESCEND_SHUFFLED = range(5)


class Ahead(NamedTuple):
    """A kernel that is given the network's outputs for the next observations of a loss's rows."""

    kernel: OutputKernel
    with_targets: bool = False  # the network has its target weights for this


class Stage(NamedTuple):
    """One stage of an update: the kind of pass over the batch, and the kernel that it calls."""

    kind: int
    kernel: Callable[..., None]
    ahead: Sequence[Ahead] = ()


def forward(on_outputs: OutputKernel) -> Stage:
    """A stage that gives a kernel the outputs for all rows, each stretch from end to start."""
    return Stage(FORWARD, on_outputs)


def apply(function: Callable[[Context], None]) -> Stage:
    """A stage that gives a kernel the whole batch, without the network."""
    return Stage(APPLY, function)


def descend(loss: OutputKernel, *, shuffle: bool, ahead: Sequence[Ahead] = ()) -> Stage:
    """A stage with a gradient step for each minibatch. Unshuffled, stretches stay whole.

    The kernels `ahead` run before the loss in each step, to set its targets.
    """
    return Stage(DESCEND_SHUFFLED if shuffle else DESCEND, loss, ahead)


@kernel
def _keep_values(context: Context, rows: Ints, outputs: Floats, _: Floats, __: Floats) -> None:
    """Keep each value of a final observation as the bootstrap of the row that was cut."""
    for output in range(context.heads, min(context.heads + 1 + len(context.further), len(outputs))):
        bootstraps = estimates_of(context, output - context.heads).bootstraps
        for i in range(len(rows)):
            bootstraps[context.cuts[rows[i]]] = outputs[output, i]


@kernel
def _standardise(context: Context) -> None:
    """Give the advantages a mean of 0 and a standard deviation of 1."""
    advantages, total, squares = context.estimates.advantages, 0.0, 0.0
    for i in range(len(advantages)):
        total += advantages[i]
    mean = total / len(advantages)
    for i in range(len(advantages)):
        squares += (advantages[i] - mean) * (advantages[i] - mean)
    scale = 1 / (math.sqrt(squares / len(advantages)) + 1e-8)
    for i in range(len(advantages)):
        advantages[i] = (advantages[i] - mean) * scale


# A stage that computes the value of the final observation of each stretch that was cut.
bootstrap = Stage(BOOTSTRAP, _keep_values)
# A stage that gives the first value's advantages a mean of 0 and a standard deviation of 1.
standardise_advantages = apply(_standardise)
