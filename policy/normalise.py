"""Running statistics of observations and returns."""

import msgspec
import numpy as np

from ..core.arrays import Doubles, Flags, Floats, Observations
from ..kernels.jit import kernel

# Normalised observations are cut off at this many standard deviations.
OBS_CLIP = 10.0
# Added to a variance, but never more than a hundredth of it, so that a faint signal is scaled up
# too. The least keeps a simulator's rounding errors from passing for one.
EPSILON, LEAST_EPSILON = 1e-8, 1e-28


@kernel
def _mean_and_variance(values: Observations, mean: Doubles, variance: Doubles) -> None:
    # Sums about the first row keep their precision when values lie far from zero.
    for i in range(len(values)):
        for j in range(len(mean)):
            offset = np.float64(values[i, j]) - values[0, j]
            mean[j] += offset / len(values)
            variance[j] += offset * offset / len(values)
    for j in range(len(mean)):
        variance[j] = max(variance[j] - mean[j] * mean[j], 0.0)
        mean[j] += values[0, j]


class Moments(msgspec.Struct, frozen=True):
    """The mean and variance of each column of all the rows seen so far."""

    count: int
    mean: Doubles
    variance: Doubles

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        """Before any row: they leave values as they are."""
        return cls(0, np.zeros(columns), np.ones(columns))

    def including(self, values: Observations) -> "Moments":
        """These moments with more rows, merged by Chan, Golub and LeVeque's formula."""
        mean, variance = np.zeros((2, len(self.mean)))
        _mean_and_variance(values, mean, variance)
        count = self.count + len(values)
        new, shift = len(values) / count, mean - self.mean
        variance = (1 - new) * self.variance + new * variance + new * (1 - new) * shift**2
        return Moments(count, self.mean + new * shift, variance)


def observation_scaling(moments: Moments, chosen: Flags, least_epsilon: float) -> Floats:
    """Rows of mean, 1 / std and clip that standardise the chosen columns and pass the rest."""
    epsilon = np.where(moments.variance, moments.variance / 100, 1).clip(least_epsilon, EPSILON)
    scaling = np.empty((3, len(chosen)), np.float32)
    scaling[0] = np.where(chosen, moments.mean, 0)
    scaling[1] = np.where(chosen, (moments.variance + epsilon) ** -0.5, 1)
    scaling[2] = np.where(chosen, OBS_CLIP, np.inf)
    return scaling


def moments_behind(scaling: Floats, scale: float, count: int) -> tuple[Moments, Moments]:
    """Statistics of observations and of returns that would give a saved policy's scalings."""
    mean, inverse_std, _ = scaling.astype(np.float64)
    returns = Moments(count, np.zeros(1), np.full(1, scale**-2))
    padded = inverse_std**-2
    return Moments(count, mean, np.maximum(padded - EPSILON, padded / 1.01)), returns


def reward_scale(returns: Moments) -> float:
    """The factor that gives discounted returns a standard deviation of 1."""
    # A return that never varies has no spread to divide by, so its size sets a floor.
    spread = max(returns.variance[0] ** 0.5, 0.1 * abs(returns.mean[0]))
    return float(1 / spread) if spread > 1e-20 else 1.0
