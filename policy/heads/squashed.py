"""The head for actions that a critic values: a tanh keeps them within their bounds."""

import math
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from ...core.arrays import Floats, Ints
from ...kernels.elementary import exp, log
from ...kernels.jit import kernel
from ...kernels.randomness import normal
from ..onnx_graph import Graph
from ..spaces import ActionLayout
from .stochastic import ActionSampler, Draw

f32 = np.float32
# A sigmoid takes a spread to a log standard deviation. At 0, actions are about uniform.
LEAST_LOG_STD, LOG_STD_RANGE, SPREAD_OFFSET = f32(-5), f32(7), f32(0.8)
_LOG_DENSITY_OFFSET = f32(0.5 * math.log(2 * math.pi) + math.log(4))


class Squashed(msgspec.Struct, frozen=True, tag_field="head", tag="squashed"):
    """A head whose outputs go through a tanh, one for each dimension of the action.

    With `spreads`, as many more give each a Gaussian noise before it (Haarnoja et al. 2018).
    """

    parts: Annotated[int, msgspec.Meta(ge=1)]  # the dimensions of an action
    spreads: bool
    stds: ClassVar[int] = 0
    masked: ClassVar[bool] = False
    flags: ClassVar[int] = 0
    sharpness: ClassVar[float] = 1

    @property
    def outputs(self) -> int:
        """The number of outputs that the head takes from the network."""
        return 2 * self.parts if self.spreads else self.parts

    @property
    def draw(self) -> Draw:
        """The kernel that samples actions from the policy. It writes no `log_probs`."""
        return _draw if self.spreads else _draw_centres

    def fits(self, layout: ActionLayout) -> bool:
        """Whether the head can give actions with this layout, which must have no choices."""
        return self.parts == layout.stds == layout.heads

    def centres(self, outputs: Floats) -> Floats:
        """The actions that these outputs give without noise."""
        return np.tanh(outputs[: self.parts])

    def export(self, graph: Graph, outputs: str) -> str:
        """Add `centres` to an ONNX graph. Returns the name of the result."""
        return graph("Tanh", graph.columns(outputs, 0, self.parts))


@kernel
def _spread_sigmoid(spread: np.float32) -> np.float32:
    return f32(f32(1) / (f32(1) + exp(-spread - SPREAD_OFFSET)))


@kernel
def squash(mean: np.float32, spread: np.float32, noise: np.float32) -> tuple[np.float32, ...]:
    """One dimension of the action that this standard normal noise gives, and its log-density."""
    log_std = LEAST_LOG_STD + LOG_STD_RANGE * _spread_sigmoid(spread)
    u = mean + exp(log_std) * noise
    # With e, tanh's slope is 4e / (1 + e)^2, whose logarithm stays exact where it saturates.
    e = exp(f32(-2) * abs(u))
    size = (f32(1) - e) / (f32(1) + e)
    log_density = f32(2) * (abs(u) + log(f32(1) + e)) - f32(0.5) * noise * noise - log_std
    return -size if u < 0 else size, log_density - _LOG_DENSITY_OFFSET


@kernel
def squash_gradient(
    action: np.float32,
    spread: np.float32,
    noise: np.float32,
    by_action: np.float32,
    by_log_density: np.float32,
) -> tuple[np.float32, ...]:
    """Turn a loss's gradient by the results of `squash` into its gradient by mean and spread.

    With u = mean + std * noise, a = tanh(u) and log p = -noise^2 / 2 - log std - log(1 - a^2) + C:

        by the mean:    by_action (1 - a^2) + by_log_density 2 a
        by log std:     by_mean std noise - by_log_density
        by the spread:  by_log_std LOG_STD_RANGE s (1 - s), where s is the spread's sigmoid
    """
    share = _spread_sigmoid(spread)
    by_mean = by_action * (f32(1) - action * action) + by_log_density * f32(2) * action
    by_log_std = by_mean * exp(LEAST_LOG_STD + LOG_STD_RANGE * share) * noise - by_log_density
    return by_mean, by_log_std * LOG_STD_RANGE * share * (f32(1) - share)


@kernel
def _draw(outputs: Floats, _: Floats, sampler: ActionSampler, steps: Any, rows: Ints) -> None:
    """Write a noisy action for each row to `steps.actions`."""
    dims = steps.actions.shape[1]
    for dim in range(dims):
        for i in range(len(rows)):
            drawn = squash(outputs[dim, i], outputs[dims + dim, i], f32(normal(sampler.stream)))
            steps.actions[rows[i], dim] = drawn[0]


@kernel
def _draw_centres(outputs: Floats, _: Floats, __: ActionSampler, steps: Any, rows: Ints) -> None:
    """Write the action without noise for each row to `steps.actions`."""
    for dim in range(steps.actions.shape[1]):
        for i in range(len(rows)):
            steps.actions[rows[i], dim] = math.tanh(outputs[dim, i])
