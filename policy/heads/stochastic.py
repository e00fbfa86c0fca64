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

# A row of `ActionSampler.exploring` has the column RATE, and then a number NOTES of free ones.
RATE, NOTES = 0, 3
# The values that stand in the column RATE until a `Draw` has set the episode's rate.
FIRST_EPISODE, NEW_EPISODE = -2, -1


class ActionSampler(NamedTuple):
    """All that it takes to draw actions from a network's outputs."""

    layout: ActionLayout
    log_std: Floats
    stream: Stream
    draw: int = 0  # the address of a `Draw`
    # A row for each lane, for a `Draw` that explores in some episodes and not in others.
    # The return of an episode with a rate above 0 is not reported.
    exploring: Doubles = np.zeros((0, 1 + NOTES))
    stride: int = 1  # a row's lane is the row divided by this


# A kernel that sets `steps.actions[rows]`, and their `log_probs` if a loss needs those:
# draw(outputs[output, sample], scratch, sampler, steps, rows).
Draw = Callable[[Floats, Floats, ActionSampler, Any, Ints], None]


class Stochastic(msgspec.Struct, frozen=True, tag_field="head", tag="stochastic"):
    """A head whose outputs are the logits of all choices, and then the Gaussian's means."""

    outputs: Annotated[int, msgspec.Meta(ge=1)]
    stds: Annotated[int, msgspec.Meta(ge=0)] = 0  # their logarithms end the parameter vector
    masked: bool = False  # it is trained to choose among the legal actions only
    sharpness: ClassVar[float] = 1  # its outputs times this are the logits

    @property
    def flags(self) -> int:
        """The number of entries in an action mask, or 0 if the head takes none."""
        return self.outputs - self.stds if self.masked else 0

    @property
    def draw(self) -> Draw:
        """The kernel that samples actions from the policy."""
        return _draw

    def fits(self, layout: ActionLayout) -> bool:
        """Whether the head can give actions with this layout."""
        return (self.outputs, self.stds) == (layout.heads, layout.stds)

    def centres(self, outputs: Floats) -> Floats:
        """The logits and the means, which for this head are the outputs themselves."""
        return outputs

    def export(self, graph: Graph, outputs: str) -> str:
        """Add `centres` to an ONNX graph. Returns the name of the result."""
        return graph.columns(outputs, 0, self.outputs)


@kernel
def _draw(outputs: Floats, scratch: Floats, sampler: ActionSampler, steps: Any, rows: Ints) -> None:
    """Sample a legal action for each row, and write it and its log-probability to `steps`."""
    groups, log_std = sampler.layout.groups, sampler.log_std
    forbid(outputs, steps.masks, rows)
    log_softmax(groups, outputs, len(rows), scratch)
    sample(groups, log_std, outputs, sampler.stream, steps.actions, rows, scratch)
    log_prob(groups, log_std, outputs, steps.actions, rows, scratch[LOG_PROBS])
    for i in range(len(rows)):
        steps.log_probs[rows[i]] = scratch[LOG_PROBS, i]
