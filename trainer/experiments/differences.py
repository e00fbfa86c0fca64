"""Which differences between settings stand out of the noise of their seeds."""

import itertools
import math
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
from scipy import stats

from .estimates import Values, filled, worst

# The chance that any difference is called real where there is none.
FALSE_ALARMS = 0.05
_EXACT_SEEDS = 25


class Difference(msgspec.Struct, frozen=True):
    """Two settings on one figure."""

    figure: str
    first: str
    second: str
    probability: float  # of improvement: that a run of the first does better. A tie counts half.
    p_value: float  # allowing for all the comparisons
    real: bool


def differences(
    values: Mapping[str, Mapping[str, Values]], pairs: Iterable[tuple[str, str]]
) -> list[Difference]:
    """Mann-Whitney tests with Holm's correction. `values` are by setting and then by figure."""
    tests = []
    for first, second in pairs:
        for figure in values[first]:
            a, b = (
                filled(values[label][figure], worst(figure)) * -np.sign(worst(figure))
                for label in (first, second)
            )
            wins, p_value = len(a) * len(b) / 2, math.inf
            if len({*a, *b}) > 1:  # else it could show nothing, and does not count as a test
                # The approximation errs both ways with few seeds. Ties make this cautious.
                method = "exact" if max(len(a), len(b)) <= _EXACT_SEEDS else "asymptotic"
                wins, p_value = stats.mannwhitneyu(a, b, method=method)
            tests.append(((figure, first, second, float(wins) / len(a) / len(b)), float(p_value)))
    ranked = sorted(p_value for _, p_value in tests if p_value < math.inf)
    scaled = (p_value * (len(ranked) - rank) for rank, p_value in enumerate(ranked))
    adjusted = dict(zip(ranked, itertools.accumulate(scaled, max), strict=True))
    chances = ((fields, min(adjusted.get(p_value, 1.0), 1.0)) for fields, p_value in tests)
    return [Difference(*fields, chance, chance <= FALSE_ALARMS) for fields, chance in chances]


def least_seeds(tests: int) -> int:
    """The fewest with which two settings that do not even overlap are called different."""
    return next(n for n in itertools.count(2) if 2 * tests / math.comb(2 * n, n) <= FALSE_ALARMS)
