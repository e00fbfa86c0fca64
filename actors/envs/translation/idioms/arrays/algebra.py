"""Products and norms, and the functions that are rare enough to be left to NumPy itself."""

import functools
from typing import Any

import numpy as np

from ...machine.values import const
from ...operations.arrays import in_memory_order
from ...operations.outside import in_python
from ...operations.registry import idiom, primitive
from ...operations.views import is_contiguous
from ...syntax.builtins import untranslatable
from .reducing import as_floats


@idiom(np.dot, np.ndarray.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim:
        return a * b
    # For any other layout, `dot` and `matmul` may call different routines, which round differently.
    if a.ndim <= 2 and b.ndim <= 2 and is_contiguous(a) and is_contiguous(b):
        return a @ b
    return in_python(np.dot, a, b)


@idiom(np.inner)
def _inner(a: Any, b: Any) -> Any:
    return np.dot(a, b) if np.ndim(b) < 2 else in_python(np.inner, a, b)


@idiom(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@idiom(np.trace, np.ndarray.trace)
def _trace(a: Any, offset: int = 0) -> Any:
    return np.sum(np.diagonal(a, offset), -1)


@idiom(np.cross)
def _cross(a: Any, b: Any) -> Any:
    if np.shape(a) != (3,) or np.shape(b) != (3,):
        return in_python(np.cross, a, b)
    (x, y, z), (u, v, w) = np.asarray(a), np.asarray(b)
    return np.array((y * w - z * v, z * u - x * w, x * v - y * u))


@idiom(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_floats(x)
    if axis is None and not keepdims and (ord is None or (ord == 2 and x.ndim == 1)):
        line = np.ascontiguousarray(in_memory_order(x))
        return np.sqrt(line @ line)
    is_of_vectors = np.isscalar(axis) or (axis is None and x.ndim == 1 and not keepdims)
    if not is_of_vectors or ord not in (None, 1, 2, np.inf):
        return in_python(np.linalg.norm, x, ord, axis, keepdims)
    if ord == np.inf:
        return np.max(abs(x), axis, keepdims=keepdims)
    total = np.sum(abs(x) if ord == 1 else x * x, axis, keepdims=keepdims)
    return total if ord == 1 else np.sqrt(total)


# None of these changes an argument or returns a view of one.
LEFT_TO_NUMPY = (
    *(np.percentile, np.quantile, np.histogram, np.histogram2d, np.cov, np.corrcoef, np.polyfit),
    *(np.nanmean, np.nanstd, np.nanvar, np.nanmedian, np.nanmin, np.nanmax, np.nancumsum),
    *(np.nanargmin, np.nanargmax, np.partition, np.argpartition, np.lexsort, np.choose),
    *(np.intersect1d, np.union1d, np.array_equiv, np.triu_indices, np.tril_indices, np.ediff1d),
    *(np.convolve, np.correlate, np.gradient, np.trapezoid, np.unwrap, np.sinc, np.logspace),
    *(np.kron, np.tensordot, np.vdot, np.packbits, np.unpackbits, np.modf, np.geomspace, np.fix),
    *(np.compress, np.extract),
    *(np.linalg.solve, np.linalg.inv, np.linalg.pinv, np.linalg.det, np.linalg.cholesky),
    *(np.linalg.lstsq, np.linalg.eigvalsh, np.linalg.eigh, np.linalg.svd, np.linalg.matrix_rank),
)

for _function in LEFT_TO_NUMPY:
    primitive(_function)(functools.partial(in_python.write, const(_function)))


@idiom(np.einsum)
def _einsum(subscripts: str, *operands: Any) -> Any:
    if len(operands) < 2:  # which may give a view
        untranslatable("it calls np.einsum for one array", "Use sum, transpose or diagonal")
    return in_python(np.einsum, subscripts, *operands)
