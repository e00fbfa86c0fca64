"""Tests whether the differences between settings stand out of the noise of their seeds."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from scipy import stats

from ...core.arrays import Doubles
from .estimates import Values, as_array, rounded, worst_value

# The chance that any difference is called real where there is none.
FALSE_ALARMS = 0.05
_EXACT_RUNS = 100


class Difference(msgspec.Struct, frozen=True):
    """The test of two settings against each other, on one figure."""

    figure: str
    first: str
    second: str
    # The chance that a run of the first does better, where a tie counts half. None if unknown.
    probability: float | None
    p_value: float  # allowing for all the comparisons
    real: bool

    @property
    def first_is_ahead(self) -> bool:
        """Whether the first setting's runs do better more often than not."""
        return (self.probability or 0) > 0.5


def differences(
    values: Mapping[str, Mapping[str, Values]], pairs: Iterable[tuple[str, str]]
) -> list[Difference]:
    """Test each pair of settings on each figure, by Mann-Whitney with Holm's correction.

    `values` holds the runs' values by setting, and then by figure.
    """
    tests = []
    for first, second in pairs:
        for figure in values[first]:
            a, b = (_higher_is_better(values[label][figure], figure) for label in (first, second))
            probability, p_value = _mann_whitney(a, b)
            tests.append(((figure, first, second, probability), p_value))
    ranked = sorted(p_value for _, p_value in tests if p_value < math.inf)
    scaled = (p_value * (len(ranked) - rank) for rank, p_value in enumerate(ranked))
    adjusted = dict(zip(ranked, itertools.accumulate(scaled, max), strict=True))
    chances = ((fields, min(adjusted.get(p_value, 1.0), 1.0)) for fields, p_value in tests)
    return [Difference(*fields, chance, chance <= FALSE_ALARMS) for fields, chance in chances]


def is_higher(ours: Sequence[float], theirs: Sequence[float], among: int) -> bool:
    """Whether our speeds are clearly higher than theirs, by Welch's test on their logarithms.

    Three seeds are enough for this test, and too few for one on ranks. `among` is the number of
    settings from which ours was picked as the highest.
    """
    if min(len(ours), len(theirs)) < 2:
        return False
    with warnings.catch_warnings(action="ignore"):  # of values that are all but equal
        test = stats.ttest_ind(np.log(ours), np.log(theirs), equal_var=False, alternative="greater")
    return bool(test.pvalue * among <= FALSE_ALARMS)


def least_seeds(tests: int) -> int:
    """The fewest seeds with which settings that do not overlap differ, among so many tests."""
    return next(n for n in itertools.count(2) if 2 * tests / math.comb(2 * n, n) <= FALSE_ALARMS)


def _higher_is_better(values: Values, figure: str) -> Doubles:
    """The values as an array, negated if the figure is a cost."""
    numbers = np.array([rounded(value) for value in as_array(values, worst_value(figure))])
    return -numbers if worst_value(figure) > 0 else numbers


def _mann_whitney(a: Doubles, b: Doubles) -> tuple[float | None, float]:
    """The probability that `a` beats `b`, and a p-value that holds whatever any NaN really is.

    The p-value is infinite if all values are equal: that could show nothing, and counts as no test.
    """
    if len(np.unique(both := np.concatenate([a, b]))) == 1 and not np.isnan(both[0]):
        return 0.5, math.inf
    known = a[~np.isnan(a)], b[~np.isnan(b)]
    if not all(map(len, known)):
        return None, 1.0
    probability = _win_chance(*known)
    ahead, behind = (a, b) if probability > 0.5 else (b, a)
    ahead = np.where(np.isnan(ahead), -math.inf, ahead)
    behind = np.where(np.isnan(behind), math.inf, behind)
    return probability, _p_value(ahead, behind) if _win_chance(ahead, behind) > 0.5 else 1.0


def _win_chance(a: Doubles, b: Doubles) -> float:
    wins = np.sum(a[:, None] > b) + np.sum(a[:, None] == b) / 2
    return float(wins) / (len(a) * len(b))


def _p_value(a: Doubles, b: Doubles) -> float:
    """The share of all splits of these runs whose rank sum is as far from the middle as a's."""
    ranks = np.rint(2 * stats.rankdata(np.concatenate([a, b]))).astype(int)  # a tie has halves
    middle = len(a) * (len(ranks) + 1)
    distance = abs(ranks[: len(a)].sum() - middle)
    if len(ranks) <= _EXACT_RUNS:
        counts = _rank_sum_counts(tuple(sorted(ranks.tolist())), len(a))
        return float(counts[abs(np.arange(len(counts)) - middle) >= distance].sum() / counts.sum())
    # Ties make the sum move in large steps, so the usual correction for continuity is too small.
    step = np.diff(np.unique(ranks)).max()
    spread = math.sqrt(ranks.var(ddof=1) * len(a) * len(b) / len(ranks))
    return min(float(2 * stats.norm.sf((distance - step / 2) / spread)), 1.0)


@functools.lru_cache(1024)
def _rank_sum_counts(ranks: tuple[int, ...], size: int) -> Doubles:
    """For each sum, the number of ways to choose `size` of the ranks that give it."""
    ways = np.zeros((size + 1, sum(ranks[-size:]) + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    return ways[size].copy()  # type: ignore[no-any-return]
