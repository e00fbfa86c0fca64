"""The tanh of a Gaussian whose spread depends on the observation (Haarnoja et al. 2018).

`heads[head, sample]` holds the mean of each part of the action, and then each part's spread.
"""

import math

import numpy as np

from ..core.arrays import Floats, Ints
from ..kernels.elementary import exp, log
from ..kernels.jit import kernel
from ..kernels.randomness import Stream, normal

f32 = np.float32
# A sigmoid takes a spread to a log standard deviation. At 0, actions are about uniform.
LEAST_LOG_STD, LOG_STD_RANGE, SPREAD_OFFSET = f32(-5), f32(7), f32(0.8)
_CONSTANT = f32(0.5 * math.log(2 * math.pi) + math.log(4))


@kernel
def _share(spread: np.float32) -> np.float32:
    return f32(f32(1) / (f32(1) + exp(-spread - SPREAD_OFFSET)))


@kernel
def squash(mean: np.float32, spread: np.float32, noise: np.float32) -> tuple[np.float32, ...]:
    """One part of the action that this standard normal noise gives, and its log-density."""
    log_std = LEAST_LOG_STD + LOG_STD_RANGE * _share(spread)
    u = mean + exp(log_std) * noise
    # With e, tanh's slope is 4e / (1 + e)^2, whose logarithm stays exact where it saturates.
    e = exp(f32(-2) * abs(u))
    size = (f32(1) - e) / (f32(1) + e)
    log_density = f32(2) * (abs(u) + log(f32(1) + e)) - f32(0.5) * noise * noise - log_std
    return -size if u < 0 else size, log_density - _CONSTANT


@kernel
def squash_gradient(
    action: np.float32,
    spread: np.float32,
    noise: np.float32,
    by_action: np.float32,
    by_log_density: np.float32,
) -> tuple[np.float32, ...]:
    """From a loss's gradient by the results of `squash` to that by the mean and the spread."""
    share = _share(spread)
    by_mean = by_action * (f32(1) - action * action) + by_log_density * f32(2) * action
    by_log_std = by_mean * exp(LEAST_LOG_STD + LOG_STD_RANGE * share) * noise - by_log_density
    return by_mean, by_log_std * LOG_STD_RANGE * share * (f32(1) - share)


@kernel
def sample(heads: Floats, stream: Stream, actions: Floats, rows: Ints) -> None:
    """Draw an action for each sample, into `actions[rows]`."""
    parts = actions.shape[1]
    for part in range(parts):
        for i in range(len(rows)):
            drawn = squash(heads[part, i], heads[parts + part, i], f32(normal(stream)))
            actions[rows[i], part] = drawn[0]
