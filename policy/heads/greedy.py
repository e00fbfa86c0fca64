"""The head of a policy that takes the legal action with the largest output."""

from typing import Any, ClassVar

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ..spaces import ActionLayout
from .distributions import forbid
from .stochastic import ActionSampler, Draw, Stochastic


class Greedy(Stochastic, frozen=True, tag="greedy"):
    """A head for one choice. Its outputs are advantages, and its value is the best action's."""

    sharpness: ClassVar[float] = 1e12

    def fits(self, layout: ActionLayout) -> bool:
        """Whether the head can give actions with this layout, which must be a single choice."""
        return super().fits(layout) and len(layout.centre) == len(layout.groups) == 1

    @property
    def draw(self) -> Draw:
        """The kernel that chooses actions. It takes the best one, and adds no noise."""
        return draw_best


@kernel
def best_of(outputs: Floats, count: int, sample: int) -> int:
    """The index of the largest among a sample's first `count` outputs. Ties go to the first."""
    best = 0
    for j in range(1, count):
        best = j if outputs[j, sample] > outputs[best, sample] else best
    return best


@kernel
def draw_best(outputs: Floats, _: Floats, sampler: ActionSampler, steps: Any, rows: Ints) -> None:
    """Write the best legal action of each row to `steps.actions`.

    Its log-probability is 0, or NaN if its output is not finite, so that the actor notices.
    """
    forbid(outputs, steps.masks, rows)
    for i, row in enumerate(rows):
        steps.actions[row, 0] = best = best_of(outputs, sampler.layout.groups[0], i)
        steps.log_probs[row] = outputs[best, i] - outputs[best, i]
