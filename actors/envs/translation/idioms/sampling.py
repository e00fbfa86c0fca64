"""NumPy's `Generator` and `RandomState`, and Python's `Random`. They draw what the real ones do."""

import math
import operator
import random
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from ..operations.outside import c_function, draw
from ..operations.registry import idiom, methods
from ..state.objects import SPARE_NORMAL
from ..syntax.builtins import as_shape, leave_to_python, untranslatable, vectorize

_BOTH = Generator, RandomState


def _sampled(draw_one: Any, size: Any, *parameters: Any) -> Any:
    """One number, or an array of them for a `size` or for arrays of parameters."""
    return vectorize(draw_one, None if size is None else as_shape(size), *parameters)


def _check(is_valid: Any) -> None:
    if not is_valid:
        leave_to_python("a parameter of a distribution is out of range")


def _uniform(rng: Any) -> Any:
    return draw(float, "standard_uniform", rng)


def _up_to(rng: Any, most: int) -> Any:
    """An integer from 0 to `most`. The legacy generator rejects by a mask."""
    if isinstance(rng, RandomState):
        return draw(int, "interval", rng, most)
    return draw(int, "bounded_uint64", rng, 0, most, 0, False)


@idiom(*methods("random", *_BOTH), RandomState.random_sample)
def _random(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
    if np.dtype(dtype) == np.float32:
        single = _sampled(lambda: (_up_to(rng, 2**32 - 1) >> 8) / 2**24, size)
        return single if size is None else single.astype(np.float32)
    return _sampled(lambda: _uniform(rng), size)


@idiom(RandomState.rand)
def _rand(rng: Any, *shape: int) -> Any:
    return _random(rng, shape or None)


@idiom(*methods("uniform", *_BOTH))
def _between(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    def one(a: Any, b: Any) -> Any:
        span = float(b) - float(a)
        _check(math.isfinite(span) and (span >= 0 or isinstance(rng, RandomState)))
        return float(a) + span * _uniform(rng)

    return _sampled(one, size, low, high)


@idiom(Generator.integers, RandomState.randint)
def _integers(
    rng: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = None,
    endpoint: bool = False,
) -> Any:
    def one(a: Any, b: Any) -> Any:
        first, last = int(a), int(b) - (not endpoint)
        if last < first:
            raise ValueError
        return first + _up_to(rng, last - first)

    if dtype is not None and np.dtype(dtype).itemsize < 4:
        untranslatable("it draws integers of fewer than 32 bits", "Draw int64, and use astype")
    found = _sampled(one, size, 0, low) if high is None else _sampled(one, size, low, high)
    if dtype is int or (dtype is None and isinstance(rng, RandomState)):
        return found
    return np.dtype(np.int64 if dtype is None else dtype).type(found)


def _normal(rng: Any) -> Any:
    if isinstance(rng, Generator):
        return draw(float, "standard_normal", rng)
    # Marsaglia's polar method, which gives two at a time.
    if (spare := getattr(rng, SPARE_NORMAL)) is not None:
        setattr(rng, SPARE_NORMAL, None)
        return spare
    while True:
        x, y = 2 * _uniform(rng) - 1, 2 * _uniform(rng) - 1
        if 0 < (square := x * x + y * y) < 1:
            factor = math.sqrt(-2 * math.log(square) / square)
            setattr(rng, SPARE_NORMAL, factor * x)
            return factor * y


@idiom(*methods("standard_normal", *_BOTH))
def _standard_normal(rng: Any, size: Any = None) -> Any:
    return _sampled(lambda: _normal(rng), size)


@idiom(RandomState.randn)
def _randn(rng: Any, *shape: int) -> Any:
    return _standard_normal(rng, shape or None)


def _scaled_normal(rng: Any, loc: Any, scale: Any) -> Any:
    _check(scale >= 0)
    return float(loc) + float(scale) * _normal(rng)


@idiom(*methods("normal", *_BOTH))
def _normal_around(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _sampled(lambda a, b: _scaled_normal(rng, a, b), size, loc, scale)


@idiom(*methods("lognormal", *_BOTH))
def _lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return _sampled(lambda a, b: math.exp(_scaled_normal(rng, a, b)), size, mean, sigma)


def _exponential(rng: Any) -> Any:
    if isinstance(rng, Generator):
        return draw(float, "standard_exponential", rng)
    return -math.log(1 - _uniform(rng))


@idiom(*methods("exponential", *_BOTH))
def _exponential_of(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    def one(mean: Any) -> Any:
        _check(mean >= 0)
        return float(mean) * _exponential(rng)

    return _sampled(one, size, scale)


@idiom(*methods("standard_exponential", *_BOTH))
def _standard_exponential(rng: Any, size: Any = None) -> Any:
    return _sampled(lambda: _exponential(rng), size)


@idiom(*methods("poisson", *_BOTH))
def _poisson(rng: Any, lam: Any = 1.0, size: Any = None) -> Any:
    def one(mean: Any) -> Any:
        _check(0 <= mean < 1e18)
        return draw(int, "poisson", rng, float(mean))

    return _sampled(one, size, lam)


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
    count, chance, left = 0, none, _uniform(rng)
    while left > chance:
        count += 1
        if count > most:
            count, chance, left = 0, none, _uniform(rng)
        else:
            left, chance = left - chance, (n - count + 1) * p * chance / (count * q)
    return count


@idiom(*methods("binomial", *_BOTH))
def _binomial(rng: Any, n: Any, p: Any, size: Any = None) -> Any:
    def one(count: Any, chance: Any) -> Any:
        _check(count >= 0 and 0 <= chance <= 1)
        if isinstance(rng, RandomState):
            return _legacy_binomial(rng, int(count), float(chance))
        return draw(int, "binomial", rng, float(chance), int(count))

    return _sampled(one, size, n, p)


def _gamma(rng: Any, shape: float) -> Any:
    _check(shape > 0)
    if isinstance(rng, Generator):
        return draw(float, "standard_gamma", rng, shape)
    if shape == 1:
        return _exponential(rng)
    while shape < 1:  # Ahrens and Dieter's method
        u, v = _uniform(rng), _exponential(rng)
        y = 0.0 if u <= 1 - shape else -math.log((1 - u) / shape)
        if (x := math.pow(u if u <= 1 - shape else 1 - shape + shape * y, 1 / shape)) <= v + y:
            return x
    b = shape - 1 / 3
    while True:  # Marsaglia and Tsang's
        x = _normal(rng)
        if (v := 1 + 1 / math.sqrt(9 * b) * x) > 0:
            v, u = v * v * v, _uniform(rng)
            is_near = u < 1 - 0.0331 * (x * x) * (x * x)
            if is_near or math.log(u) < 0.5 * x * x + b * (1 - v + math.log(v)):
                return b * v


@idiom(*methods("gamma", *_BOTH))
def _gamma_of(rng: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    def one(a: Any, b: Any) -> Any:
        _check(b >= 0)
        return float(b) * _gamma(rng, float(a))

    return _sampled(one, size, shape, scale)


@idiom(*methods("beta", *_BOTH))
def _beta(rng: Any, a: Any, b: Any, size: Any = None) -> Any:
    def one(first: Any, second: Any) -> Any:
        _check(first > 0 and second > 0)
        if isinstance(rng, Generator):
            return draw(float, "beta", rng, float(first), float(second))
        while first <= 1 and second <= 1:  # Jöhnk's method
            u, v = _uniform(rng), _uniform(rng)
            x, y = math.pow(u, 1 / float(first)), math.pow(v, 1 / float(second))
            if x + y <= 1:
                _check(x + y > 0)
                return x / (x + y)
        x, y = _gamma(rng, float(first)), _gamma(rng, float(second))
        return x / (x + y)

    return _sampled(one, size, a, b)


@idiom(*methods("dirichlet", *_BOTH))
def _dirichlet(rng: Any, alpha: Any) -> Any:
    _check(max(alpha) >= 0.1)
    parts = np.array([_gamma(rng, float(shape)) for shape in alpha])
    return parts * (1 / parts.cumsum()[-1])


@idiom(Generator.multinomial)
def _multinomial(rng: Any, n: int, pvals: Any) -> Any:
    chances, left = np.asarray(pvals, np.float64), int(n)
    _check(left >= 0 and (chances >= 0).all() and chances[:-1].sum() <= 1)
    counts, rest = np.zeros(len(chances), np.int64), 1.0
    for at in range(len(chances) - 1):
        counts[at] = draw(int, "binomial", rng, float(chances[at] / rest), left)
        left, rest = left - int(counts[at]), rest - chances[at]
        if left <= 0:
            break
    counts[-1] += max(left, 0)
    return counts


@idiom(*methods("triangular", *_BOTH))
def _triangular(rng: Any, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
    def one(a: Any, b: Any, c: Any) -> Any:
        _check(a <= b <= c and a < c)
        return draw(float, "triangular", rng, float(a), float(b), float(c))

    return _sampled(one, size, left, mode, right)


@idiom(Generator.geometric)
def _geometric(rng: Any, p: Any, size: Any = None) -> Any:
    def one(chance: Any) -> Any:
        _check(0 < chance <= 1)
        return draw(int, "geometric", rng, float(chance))

    return _sampled(one, size, p)


@idiom(Generator.negative_binomial)
def _negative_binomial(rng: Any, n: Any, p: Any, size: Any = None) -> Any:
    def one(count: Any, chance: Any) -> Any:
        _check(0 < count < 1e6 and 1e-6 < chance <= 1)
        return draw(int, "negative_binomial", rng, float(count), float(chance))

    return _sampled(one, size, n, p)


def _with_place_and_scale(name: str, *classes: Any) -> None:
    @idiom(*methods(name, *classes))
    def sample(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        def one(a: Any, b: Any) -> Any:
            _check(b >= 0)
            return draw(float, name, rng, float(a), float(b))

        return _sampled(one, size, loc, scale)


def _with_shape(name: str) -> None:
    @idiom(*methods(name, Generator))
    def sample(rng: Any, shape: Any, /, size: Any = None) -> Any:
        def one(a: Any) -> Any:
            _check(a > 0)
            return draw(float, name, rng, float(a))

        return _sampled(one, size, shape)


for _name in ("laplace", "logistic", "gumbel"):
    _with_place_and_scale(_name, *_BOTH)
for _name in ("weibull", "pareto", "chisquare", "standard_t", "standard_gamma", "rayleigh"):
    _with_shape(_name)


@idiom(*methods("shuffle", *_BOTH))
def _shuffle(rng: Any, x: Any) -> None:
    for at in range(len(x) - 1, 0, -1):
        other = draw(int, "interval", rng, at)
        held = x[at].copy() if isinstance(x, np.ndarray) else x[at]
        x[at] = x[other]
        x[other] = held


@idiom(*methods("permutation", *_BOTH))
def _permutation(rng: Any, x: Any) -> Any:
    made = np.arange(x) if isinstance(x, int | np.integer) else np.array(x)
    _shuffle(rng, made)
    return made


def _by_chances(rng: Any, chances: Any, size: Any) -> Any:
    steps = chances.cumsum()
    return (steps / steps[-1]).searchsorted(_random(rng, size), "right")


def _distinct_by_chances(rng: Any, chances: Any, count: int) -> Any:
    _check(np.count_nonzero(chances) >= count)
    found, left = list(range(0)), chances.copy()
    while len(found) < count:
        for index in _by_chances(rng, left, count - len(found)):
            if left[index]:
                found.append(int(index))
                left[index] = 0
    return np.array(found, np.int64)


def _distinct(rng: Any, options: int, count: int, shuffle: bool) -> Any:
    """Floyd's algorithm, as the newer generator has it."""
    if isinstance(rng, RandomState):
        return _permutation(rng, options)[:count]
    _check(options <= 10_000 or count <= options // 50)
    found = np.zeros(count, np.int64)
    for at in range(count):
        index = _up_to(rng, options - count + at)
        found[at] = options - count + at if index in found[:at] else index
    for at in range(count - 1 if shuffle else 0, 0, -1):
        other = _up_to(rng, at)
        found[at], found[other] = found[other], found[at]
    return found


@idiom(*methods("choice", *_BOTH))
def _choice(
    rng: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, shuffle: bool = True
) -> Any:
    options = operator.index(a) if isinstance(a, int | np.integer) else len(a)
    _check(options > 0)
    if p is not None:
        chances = np.asarray(p, np.float64)
        allowed = 3e-4 if isinstance(p, np.ndarray) and p.dtype == np.float32 else 1e-8
        _check(
            len(chances) == options and (chances >= 0).all() and abs(chances.sum() - 1) < allowed
        )
    if replace:
        index = _indices(rng, options, size) if p is None else _by_chances(rng, chances, size)
    else:
        count = 1 if size is None else size if np.isscalar(size) else math.prod(size)
        _check(0 <= count <= options)
        found = (
            _distinct(rng, options, count, shuffle)
            if p is None
            else _distinct_by_chances(rng, chances, count)
        )
        index = found[0] if size is None else found.reshape(size)
    if isinstance(a, int | np.integer):
        return int(index) if size is None else index
    if size is None and not isinstance(a[0], int | float | np.generic | np.ndarray | list | tuple):
        return a[index]  # a text or an object
    return np.asarray(a)[index]


def _indices(rng: Any, count: int, size: Any) -> Any:
    return _sampled(lambda: _up_to(rng, count - 1), size)


# The rest of Python's `Random` is written in Python, and is translated as it stands.


@idiom(*methods("random", random.Random))
def _python_random(rng: Any) -> Any:
    return _uniform(rng)


@idiom(*methods("getrandbits", random.Random))
def _getrandbits(rng: Any, k: int) -> Any:
    _check(0 <= k < 64)
    if k <= 32:
        return k and _bits(rng) >> 32 - k
    return _bits(rng) | _bits(rng) >> 64 - k << 32


def _bits(rng: Any) -> Any:
    return draw(int, "bounded_uint64", rng, 0, 2**32 - 1, 0, False)
