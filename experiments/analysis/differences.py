"""Which differences between settings stand out of the noise of their seeds."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from scipy import stats

from ...core.arrays import Doubles
from .estimates import Values, filled, rounded, worst

# The chance that any difference is called real where there is none.
FALSE_ALARMS = 0.05
_EXACT_RUNS = 100


class Difference(msgspec.Struct, frozen=True):
    """Two settings on one figure."""

    figure: str
    first: str
    second: str
    # Of improvement: that a run of the first does better. A tie counts half. None if it is unknown.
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
    """Mann-Whitney tests with Holm's correction. `values` are by setting and then by figure."""
    tests = []
    for first, second in pairs:
        for figure in values[first]:
            a, b = (_merits(values[label][figure], figure) for label in (first, second))
            probability, p_value = _test(a, b)
            tests.append(((figure, first, second, probability), p_value))
    ranked = sorted(p_value for _, p_value in tests if p_value < math.inf)
    scaled = (p_value * (len(ranked) - rank) for rank, p_value in enumerate(ranked))
    adjusted = dict(zip(ranked, itertools.accumulate(scaled, max), strict=True))
    chances = ((fields, min(adjusted.get(p_value, 1.0), 1.0)) for fields, p_value in tests)
    return [Difference(*fields, chance, chance <= FALSE_ALARMS) for fields, chance in chances]


def is_higher(ours: Sequence[float], theirs: Sequence[float], among: int) -> bool:
    """For speeds, which three seeds can tell apart and ranks cannot: by Welch's test on their logs.

    `among` is the number of settings from which this one was picked as the highest.
    """
    if min(len(ours), len(theirs)) < 2:
        return False
    with warnings.catch_warnings(action="ignore"):  # of values that are all but equal
        test = stats.ttest_ind(np.log(ours), np.log(theirs), equal_var=False, alternative="greater")
    return bool(test.pvalue * among <= FALSE_ALARMS)


def least_seeds(tests: int) -> int:
    """The fewest with which two settings that do not even overlap are called different."""
    return next(n for n in itertools.count(2) if 2 * tests / math.comb(2 * n, n) <= FALSE_ALARMS)


def _merits(values: Values, figure: str) -> Doubles:
    """Higher is better."""
    numbers = np.array([rounded(value) for value in filled(values, worst(figure))])
    return -numbers if worst(figure) > 0 else numbers


def _test(a: Doubles, b: Doubles) -> tuple[float | None, float]:
    """The probability of improvement, and a p-value that holds whatever the unknown values are.

    That is infinite where all values are equal, which could show nothing and counts as no test.
    """
    if len(np.unique(both := np.concatenate([a, b]))) == 1 and not np.isnan(both[0]):
        return 0.5, math.inf
    known = a[~np.isnan(a)], b[~np.isnan(b)]
    if not all(map(len, known)):
        return None, 1.0
    probability = _probability(*known)
    ahead, behind = (a, b) if probability > 0.5 else (b, a)
    ahead = np.where(np.isnan(ahead), -math.inf, ahead)
    behind = np.where(np.isnan(behind), math.inf, behind)
    return probability, _p_value(ahead, behind) if _probability(ahead, behind) > 0.5 else 1.0


def _probability(a: Doubles, b: Doubles) -> float:
    wins = np.sum(a[:, None] > b) + np.sum(a[:, None] == b) / 2
    return float(wins) / (len(a) * len(b))


def _p_value(a: Doubles, b: Doubles) -> float:
    """The share of all deals of these runs whose sum of ranks is as far from the middle as a's."""
    ranks = np.rint(2 * stats.rankdata(np.concatenate([a, b]))).astype(int)  # a tie has halves
    middle = len(a) * (len(ranks) + 1)
    distance = abs(ranks[: len(a)].sum() - middle)
    if len(ranks) <= _EXACT_RUNS:
        deals = _deals(tuple(sorted(ranks.tolist())), len(a))
        return float(deals[abs(np.arange(len(deals)) - middle) >= distance].sum() / deals.sum())
    # Ties make the sum move in large steps, so the usual correction for continuity is too small.
    step = np.diff(np.unique(ranks)).max()
    spread = math.sqrt(ranks.var(ddof=1) * len(a) * len(b) / len(ranks))
    return min(float(2 * stats.norm.sf((distance - step / 2) / spread)), 1.0)


@functools.lru_cache(1024)
def _deals(ranks: tuple[int, ...], size: int) -> Doubles:
    """For each sum, the number of ways to choose `size` of the ranks that give it."""
    ways = np.zeros((size + 1, sum(ranks[-size:]) + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    return ways[size].copy()  # type: ignore[no-any-return]
