"""Distributions of counts."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from ...operations.outside import c_function, draw
from ...operations.registry import idiom, methods
from ...syntax.builtins import untranslatable
from .uniform import BOTH, check, sampled, shape_of_rows, uniform


@idiom(*methods("poisson", *BOTH))
def _poisson(rng: Any, lam: Any = 1.0, size: Any = None) -> Any:
    def one(mean: Any) -> Any:
        check(0 <= mean < 1e18)
        return draw(int, "poisson", rng, float(mean))

    return sampled(one, size, lam)


def _legacy_binomial(rng: Any, n: int, p: float) -> Any:
    """By inversion. For a larger mean both generators use the same algorithm."""
    if p * n > 30 and (1 - p) * n > 30:
        return draw(int, "binomial", rng, p, n)
    if p > 0.5:
        return n - _inverted(rng, n, 1 - p)
    return _inverted(rng, n, p)


def _inverted(rng: Any, n: int, p: float) -> int:
    q, mean = 1 - p, n * p
    none, most = (
        c_function("exp", n * math.log(q)),
        int(min(n, mean + 10 * math.sqrt(mean * q + 1))),
    )
    count, chance, left = 0, none, uniform(rng)
    while left > chance:
        count += 1
        if count > most:
            count, chance, left = 0, none, uniform(rng)
        else:
            left, chance = left - chance, (n - count + 1) * p * chance / (count * q)
    return count


@idiom(*methods("binomial", *BOTH))
def _binomial(rng: Any, n: Any, p: Any, size: Any = None) -> Any:
    def one(count: Any, chance: Any) -> Any:
        check(count >= 0 and 0 <= chance <= 1)
        if isinstance(rng, RandomState):
            return _legacy_binomial(rng, int(count), float(chance))
        return draw(int, "binomial", rng, float(chance), int(count))

    return sampled(one, size, n, p)


@idiom(*methods("multinomial", *BOTH))
def _multinomial(rng: Any, n: int, pvals: Any, size: Any = None) -> Any:
    chances = np.asarray(pvals, np.float64)
    if chances.ndim != 1 or not np.isscalar(n):
        untranslatable("it draws from several multinomials at once", "Write a loop")
    check(n >= 0 and (chances >= 0).all() and chances.max() <= 1)
    check(chances[:-1].sum() <= 1 + 5e-13)
    shape = shape_of_rows(size, len(chances))
    counts = np.zeros(shape, np.int64)
    for row in counts.reshape(-1, len(chances)):
        left, rest = int(n), 1.0
        for at in range(len(chances) - 1):
            row[at] = draw(int, "binomial", rng, float(chances[at] / rest), left)
            left, rest = left - int(row[at]), float(rest - chances[at])
            if left <= 0:
                break
        row[-1] += max(left, 0)
    return counts


@idiom(*methods("geometric", *BOTH))
def _geometric(rng: Any, p: Any, size: Any = None) -> Any:
    def one(given: Any) -> Any:
        check(0 < (chance := float(given)) <= 1)
        if isinstance(rng, RandomState) and chance < 1 / 3:
            return math.ceil(math.log1p(-uniform(rng)) / math.log(1 - chance))
        return draw(int, "geometric", rng, chance)

    return sampled(one, size, p)


@idiom(*methods("negative_binomial", *BOTH))
def _negative_binomial(rng: Any, n: Any, p: Any, size: Any = None) -> Any:
    def one(count: Any, chance: Any) -> Any:
        check(0 < count < 1e6 and 1e-6 < chance <= 1)
        return rng.poisson(rng.gamma(count, (1 - float(chance)) / float(chance)))

    return sampled(one, size, n, p)


@idiom(Generator.hypergeometric)
def _hypergeometric(rng: Any, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
    def one(good: Any, bad: Any, count: Any) -> Any:
        check(0 <= good < 10**9 and 0 <= bad < 10**9 and 0 <= count <= int(good) + int(bad))
        return draw(int, "hypergeometric", rng, int(good), int(bad), int(count))

    return sampled(one, size, ngood, nbad, nsample)


@idiom(Generator.zipf)
def _zipf(rng: Any, a: Any, size: Any = None) -> Any:
    def one(exponent: Any) -> Any:
        check(exponent > 1)
        return draw(int, "zipf", rng, float(exponent))

    return sampled(one, size, a)
