"""The head of a policy that takes the legal action with the largest output."""

from typing import Any, ClassVar

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ..spaces import ActionLayout
from .distributions import forbid
from .stochastic import ActionSampler, Draw, Stochastic


class Greedy(Stochastic, frozen=True, tag="greedy"):
    """For one choice. Its outputs are advantages, and the value after them is the best action's."""

    sharpness: ClassVar[float] = 1e12

    def fits(self, layout: ActionLayout) -> bool:
        """Whether it can give such actions."""
        return super().fits(layout) and len(layout.centre) == len(layout.groups) == 1

    @property
    def draw(self) -> Draw:
        """It has no noise of its own."""
        return draw_best


@kernel
def best_of(outputs: Floats, count: int, sample: int) -> int:
    """The first of `count` outputs that is as large as any."""
    best = 0
    for j in range(1, count):
        best = j if outputs[j, sample] > outputs[best, sample] else best
    return best


@kernel
def draw_best(outputs: Floats, _: Floats, sampler: ActionSampler, steps: Any, rows: Ints) -> None:
    """An output that is not finite shows in the log-probability, where it is looked for."""
    forbid(outputs, steps.masks, rows)
    for i, row in enumerate(rows):
        steps.actions[row, 0] = best = best_of(outputs, sampler.layout.groups[0], i)
        steps.log_probs[row] = outputs[best, i] - outputs[best, i]
