"""A figure's typical value over several seeds, with a bootstrap interval.

Among the values of a figure, None is the worst result: the run diverged, or never reached the
target. NaN is a result that is unknown.
"""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from scipy import stats

from ...core.arrays import Doubles

# With fewer, even the whole range of the runs misses the true median more than 5% of the time.
MIN_SEEDS = 6

Values = Sequence[float | None]


class Estimate(msgspec.Struct, frozen=True):
    """A median and its 95% interval. None is infinite: too many runs missed the target."""

    median: float | None
    low: float | None
    high: float | None


class Spread(msgspec.Struct, frozen=True):
    """An interquartile mean, its 95% interval, and each run's value."""

    iqm: float | None
    low: float | None
    high: float | None
    values: list[float | None]


def worst_value(figure: str) -> float:
    """The value that stands for None: infinite for a time to the target, else minus infinity."""
    return math.inf if figure.endswith("_to_target") else -math.inf


def as_array(values: Values, missing: float) -> Doubles:
    """The values as an array, with `missing` in place of None."""
    return np.array([missing if value is None else value for value in values], np.float64)


def rounded(value: float) -> float:
    """A value without its last digits, in which sums of the same rewards may differ."""
    return float(f"{value:.12g}")


def estimate(values: Values) -> Estimate:
    """The median of one figure over runs, and its interval."""
    return Estimate(*_bootstrap(as_array(values, math.inf), np.median))


def spread(figure: str, values: Values) -> Spread:
    """The mean of the middle half of the runs (Agarwal et al. 2021, arXiv:2108.13264)."""
    middle = functools.partial(stats.trim_mean, proportiontocut=0.25)
    known = [value for value in values if value is None or not math.isnan(value)]
    iqm, low, high = _bootstrap(as_array(known, worst_value(figure)), middle)
    return Spread(iqm, low, high, known)


def _bootstrap(values: Doubles, statistic: Callable[..., Any]) -> list[float | None]:
    """A statistic of the values, and the ends of its 95% interval. None stands for infinity."""
    if not len(values):
        return [None, None, None]
    draws = values = np.sort(values)  # so that the order of the runs changes nothing
    if len(values) > 1:
        with warnings.catch_warnings(action="ignore"):  # of equal and of infinite values
            how = {"method": "percentile", "vectorized": True, "rng": 0}
            draws = stats.bootstrap([values], statistic, **how).bootstrap_distribution
    # Order statistics, since there is no interpolating with infinity.
    bounds = np.quantile(draws, [0.025, 0.975], method="nearest")
    return [float(x) if math.isfinite(x) else None for x in (statistic(values), *bounds)]
