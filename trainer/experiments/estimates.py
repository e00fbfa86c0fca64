"""Medians over seeds, with bootstrap intervals. A run that never got there counts as infinite."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from ...core.arrays import Doubles

_RESAMPLES = 10_000
# With fewer, even the whole range of the runs misses the true median more than 5% of the time.
MIN_SEEDS = 6


class Estimate(msgspec.Struct, frozen=True):
    """A median and its 95% interval. None is infinite: too many runs did not get there."""

    median: float | None
    low: float | None
    high: float | None


def _array(values: Sequence[float | None]) -> Doubles:
    return np.array([math.inf if value is None else value for value in values], np.float64)


def _resampled_medians(values: Doubles, rng: np.random.Generator) -> Doubles:
    medians: Doubles = np.median(rng.choice(values, (_RESAMPLES, len(values))), axis=1)
    return medians


def _interval(draws: Doubles) -> list[float]:
    # Order statistics, since there is no interpolating with infinity.
    bounds: list[float] = np.quantile(draws, [0.025, 0.975], method="nearest").tolist()
    return bounds


def estimate(values: Sequence[float | None]) -> Estimate:
    """The median of one figure over runs."""
    array = _array(values)
    bounds = _interval(_resampled_medians(array, np.random.default_rng(0)))
    figures = (float(np.median(array)), *bounds)
    return Estimate(*(figure if math.isfinite(figure) else None for figure in figures))


def differ(first: Sequence[float | None], second: Sequence[float | None]) -> bool:
    """Whether the 95% interval of the difference of the medians leaves out 0."""
    if min(len(first), len(second)) < MIN_SEEDS:
        return False
    rng = np.random.default_rng(0)
    a, b = (_resampled_medians(_array(values), rng) for values in (first, second))
    low, high = _interval(np.subtract(a, b, out=np.zeros_like(a), where=a != b))
    return low > 0 or high < 0
