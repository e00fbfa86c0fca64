"""The head of a policy gradient: categorical choices, and a Gaussian with a learnt spread."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats, Ints
from ...kernels.jit import kernel
from ...kernels.randomness import Stream
from ..onnx_graph import Graph
from ..spaces import ActionLayout
from .distributions import LOG_PROBS, forbid, log_prob, log_softmax, sample

RATE, NOTES = 0, 3
# In place of a rate, until a `Draw` has set one.
FIRST_EPISODE, NEW_EPISODE = -2, -1


class ActionSampler(NamedTuple):
    """All that it takes to draw actions from a network's outputs."""

    layout: ActionLayout
    log_std: Floats
    stream: Stream
    draw: int = 0  # the address of a `Draw`
    # For a `Draw` that explores in some episodes and not in others: each lane's RATE, and so many
    # NOTES of its own. The return of an episode with a rate above 0 is not reported.
    exploring: Doubles = np.zeros((0, 1 + NOTES))
    stride: int = 1  # a row's lane is the row divided by this


# A kernel that sets `steps.actions[rows]`, and their `log_probs` if a loss needs those:
# draw(outputs[output, sample], scratch, sampler, steps, rows).
Draw = Callable[[Floats, Floats, ActionSampler, Any, Ints], None]


class Stochastic(msgspec.Struct, frozen=True, tag_field="head", tag="stochastic"):
    """Its outputs are logits, and then means."""

    outputs: Annotated[int, msgspec.Meta(ge=1)]
    stds: Annotated[int, msgspec.Meta(ge=0)] = 0  # their logarithms end the parameter vector
    masked: bool = False  # it is trained to choose among the legal actions only
    sharpness: ClassVar[float] = 1  # its outputs times this are the logits

    @property
    def flags(self) -> int:
        """The entries of its masks."""
        return self.outputs - self.stds if self.masked else 0

    @property
    def draw(self) -> Draw:
        """Samples the policy."""
        return _draw

    def fits(self, layout: ActionLayout) -> bool:
        """Whether it can give such actions."""
        return (self.outputs, self.stds) == (layout.heads, layout.stds)

    def centres(self, outputs: Floats) -> Floats:
        """The logits and the likeliest values."""
        return outputs

    def export(self, graph: Graph, outputs: str) -> str:
        """The same in ONNX."""
        return graph.columns(outputs, 0, self.outputs)


@kernel
def _draw(outputs: Floats, scratch: Floats, sampler: ActionSampler, steps: Any, rows: Ints) -> None:
    groups, log_std = sampler.layout.groups, sampler.log_std
    forbid(outputs, steps.masks, rows)
    log_softmax(groups, outputs, len(rows), scratch)
    sample(groups, log_std, outputs, sampler.stream, steps.actions, rows, scratch)
    log_prob(groups, log_std, outputs, steps.actions, rows, scratch[LOG_PROBS])
    for i in range(len(rows)):
        steps.log_probs[rows[i]] = scratch[LOG_PROBS, i]
