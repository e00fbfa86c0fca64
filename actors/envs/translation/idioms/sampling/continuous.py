"""Continuous distributions. NumPy's library offers the newer generator's samplers to C.

The legacy generator's are written here, from the published algorithms.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from ...operations.outside import draw, in_python
from ...operations.registry import idiom, methods
from ...state.objects import SPARE_NORMAL
from .uniform import BOTH, check, sampled, shape_of_rows, uniform


def _normal(rng: Any) -> Any:
    if isinstance(rng, Generator):
        return draw(float, "standard_normal", rng)
    # Marsaglia's polar method, which gives two at a time.
    if (spare := getattr(rng, SPARE_NORMAL)) is not None:
        setattr(rng, SPARE_NORMAL, None)
        return float(spare)
    while True:
        x, y = 2 * uniform(rng) - 1, 2 * uniform(rng) - 1
        if 0 < (square := x * x + y * y) < 1:
            factor = math.sqrt(-2 * math.log(square) / square)
            setattr(rng, SPARE_NORMAL, factor * x)
            return factor * y


@idiom(*methods("standard_normal", *BOTH))
def _standard_normal(rng: Any, size: Any = None) -> Any:
    return sampled(lambda: _normal(rng), size)


@idiom(RandomState.randn)
def _randn(rng: Any, *shape: int) -> Any:
    return _standard_normal(rng, shape or None)


def _scaled_normal(rng: Any, loc: Any, scale: Any) -> Any:
    check(scale >= 0)
    return float(loc) + float(scale) * _normal(rng)


@idiom(*methods("normal", *BOTH))
def _normal_around(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return sampled(lambda a, b: _scaled_normal(rng, a, b), size, loc, scale)


@idiom(*methods("lognormal", *BOTH))
def _lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return sampled(lambda a, b: math.exp(_scaled_normal(rng, a, b)), size, mean, sigma)


def _normal_factor(cov: Any, is_legacy: bool) -> Any:
    """The matrix that gives independent normal numbers this covariance."""
    left, values, right = np.linalg.svd(cov)
    if not np.allclose(np.dot(right.T * values, right), cov, rtol=1e-8, atol=1e-8):
        raise ValueError  # and Python gives NumPy's warning
    return np.sqrt(values)[:, None] * right if is_legacy else (left * np.sqrt(values)).T


@idiom(*methods("multivariate_normal", *BOTH))
def _multivariate_normal(rng: Any, mean: Any, cov: Any, size: Any = None) -> Any:
    centre = np.asarray(mean)
    check(centre.ndim == 1 and np.shape(cov) == (len(centre), len(centre)))
    shape = shape_of_rows(size, len(centre))
    factor = in_python(_normal_factor, np.asarray(cov, np.float64), isinstance(rng, RandomState))
    normals = rng.standard_normal(shape).reshape(-1, len(centre))
    moved = np.dot(normals, factor) if isinstance(rng, RandomState) else normals @ factor
    return (centre + moved).reshape(shape)


def _exponential(rng: Any) -> Any:
    if isinstance(rng, Generator):
        return draw(float, "standard_exponential", rng)
    return -math.log(1 - uniform(rng))


@idiom(*methods("exponential", *BOTH))
def _exponential_of(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    def one(mean: Any) -> Any:
        check(mean >= 0)
        return float(mean) * _exponential(rng)

    return sampled(one, size, scale)


@idiom(*methods("standard_exponential", *BOTH))
def _standard_exponential(rng: Any, size: Any = None) -> Any:
    return sampled(lambda: _exponential(rng), size)


def standard_gamma(rng: Any, shape: float) -> Any:
    """A number from the gamma distribution with a scale of 1."""
    check(shape >= 0)
    if isinstance(rng, Generator):
        return draw(float, "standard_gamma", rng, shape)
    if shape == 0 or shape == 1:
        return _exponential(rng) if shape else 0.0
    while shape < 1:  # Ahrens and Dieter's method
        u, v = uniform(rng), _exponential(rng)
        y = 0.0 if u <= 1 - shape else -math.log((1 - u) / shape)
        if (x := math.pow(u if u <= 1 - shape else 1 - shape + shape * y, 1 / shape)) <= v + y:
            return x
    b = shape - 1 / 3
    while True:  # Marsaglia and Tsang's
        x = _normal(rng)
        if (v := 1 + 1 / math.sqrt(9 * b) * x) > 0:
            v, u = v * v * v, uniform(rng)
            is_near = u < 1 - 0.0331 * (x * x) * (x * x)
            if is_near or math.log(u) < 0.5 * x * x + b * (1 - v + math.log(v)):
                return b * v


@idiom(*methods("gamma", *BOTH))
def _gamma_of(rng: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    def one(a: Any, b: Any) -> Any:
        check(b >= 0)
        return float(b) * standard_gamma(rng, float(a))

    return sampled(one, size, shape, scale)


@idiom(*methods("beta", *BOTH))
def _beta(rng: Any, a: Any, b: Any, size: Any = None) -> Any:
    def one(first: Any, second: Any) -> Any:
        check(first > 0 and second > 0)
        if isinstance(rng, Generator):
            return draw(float, "beta", rng, float(first), float(second))
        while first <= 1 and second <= 1:  # Jöhnk's method
            u, v = uniform(rng), uniform(rng)
            x, y = math.pow(u, 1 / float(first)), math.pow(v, 1 / float(second))
            if x + y <= 1:
                check(x + y > 0)
                return x / (x + y)
        x, y = standard_gamma(rng, float(first)), standard_gamma(rng, float(second))
        return x / (x + y)

    return sampled(one, size, a, b)


@idiom(*methods("dirichlet", *BOTH))
def _dirichlet(rng: Any, alpha: Any, size: Any = None) -> Any:
    shapes = np.asarray(alpha, np.float64)
    # The newer generator has another method for small parameters.
    check(shapes.ndim == 1 and shapes.min() > 0 and shapes.max() >= 0.1)
    shape = shape_of_rows(size, len(shapes))
    parts = rng.gamma(shapes, 1.0, shape)
    return parts * (1 / parts.cumsum(-1)[..., -1:])


@idiom(*methods("triangular", *BOTH))
def _triangular(rng: Any, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
    def one(a: Any, b: Any, c: Any) -> Any:
        check(a <= b <= c and a < c)
        return draw(float, "triangular", rng, float(a), float(b), float(c))

    return sampled(one, size, left, mode, right)


def _with_place_and_scale(name: str, *classes: Any) -> None:
    @idiom(*methods(name, *classes))
    def sample(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        def one(a: Any, b: Any) -> Any:
            check(b >= 0)
            return draw(float, name, rng, float(a), float(b))

        return sampled(one, size, loc, scale)


for _name in ("laplace", "logistic", "gumbel"):
    _with_place_and_scale(_name, *BOTH)


def _with_shape(name: str, legacy: Any) -> None:
    """Declare a distribution with one positive parameter. `legacy` is the older sampler."""

    @idiom(*methods(name, *BOTH))
    def sample(
        rng: Any,
        a: Any = 1.0,
        size: Any = None,
        *,
        df: Any = None,
        shape: Any = None,
        scale: Any = None,
    ) -> Any:
        def one(x: Any) -> Any:
            check(x > 0)
            is_legacy = isinstance(rng, RandomState)
            return legacy(rng, float(x)) if is_legacy else draw(float, name, rng, float(x))

        # Its parameter's name differs from one distribution to another.
        return sampled(one, size, next(x for x in (df, shape, scale, a) if x is not None))


def _legacy_student(rng: Any, df: float) -> Any:
    return math.sqrt(df / 2) * _normal(rng) / math.sqrt(standard_gamma(rng, df / 2))


_with_shape("weibull", lambda rng, a: math.pow(_exponential(rng), 1 / a))
_with_shape("pareto", lambda rng, a: math.exp(_exponential(rng) / a) - 1)
_with_shape("chisquare", lambda rng, df: 2 * standard_gamma(rng, df / 2))
_with_shape("rayleigh", lambda rng, scale: scale * math.sqrt(-2 * math.log1p(-uniform(rng))))
_with_shape("standard_gamma", standard_gamma)
_with_shape("standard_t", _legacy_student)
