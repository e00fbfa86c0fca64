"""NumPy's universal functions.

Exact ones become instructions. Any other calls NumPy's own inner loop, so it rounds as NumPy does.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..machine.code import (
    UntranslatableError,
    Word,
    call_c,
    code,
    pointer,
    same,
    scratch,
    select,
)
from ..machine.flow import fail, require, split_all
from ..machine.kinds import FLOATS, PYTHON_NUMBERS, SHORT_TEXTS, Const
from ..machine.values import Value, const, number
from .arrays import (
    Array,
    common_shape,
    copied,
    each,
    is_array,
    map_entries,
    new_array,
    read_entry,
    write_entry,
)
from .converting import to_array, with_arrays
from .numbers import (
    as_number,
    binary,
    cast,
    compare_doubles,
    folded,
    from_c,
    intrinsic,
    is_finite,
    nonzero,
    result_class,
    unary,
)
from .outside import call_python
from .registry import primitive
from .texts import texts_equal

# The ufunc of each operator, by its name in the module `operator`.
OF_OPERATOR: dict[str, Any] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift, "eq": np.equal, "ne": np.not_equal},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}
_OPERATOR_OF = {ufunc: name for name, ufunc in OF_OPERATOR.items()}
_EXACT = {np.sqrt: "sqrt", np.floor: "floor", np.ceil: "ceil", np.rint: "rint", np.trunc: "trunc"}
_LOGICAL = {np.logical_and: "and_", np.logical_or: "or_", np.logical_xor: "xor"}
_WRITTEN_OUT = {
    *_OPERATOR_OF,
    *_EXACT,
    *_LOGICAL,
    *(np.square, np.logical_not, np.isnan, np.isfinite, np.minimum, np.maximum),
}


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's stable C interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


def run_loop(ufunc: Any, dtypes: Sequence[Any], *tables: Sequence[Word]) -> None:
    """Call an inner loop with its three tables: of addresses, of lengths and of strides."""
    letters = "".join(dtype.char for dtype in dtypes)
    signature = f"{letters[:-1]}->{letters[-1]}"
    if signature not in ufunc.types:
        raise UntranslatableError(f"it calls numpy.{ufunc.__name__} on {dtypes[0]}")
    inner, index = _Ufunc.from_address(id(ufunc)), ufunc.types.index(signature)
    name, data = f"{ufunc.__name__}.{letters}", "ptr null"
    if inner.data and inner.data[index]:
        call_c(f"{name}.data", inner.data[index], "void")  # only to have it linked
        data = f'ptr @"yimpala.{name}.data"'
    arguments = [f"ptr {pointer(scratch(table))}" for table in tables]
    code.lines.append(call_c(name, inner.functions[index], "void", *arguments, data))


def _by_loop(ufunc: Any, values: Sequence[Value]) -> Value:
    """A ufunc of single numbers, by its inner loop."""
    dtypes = _loop_types(ufunc, values)
    slots = [scratch([0, 0]) for _ in dtypes]
    for slot, dtype, value in zip(slots, dtypes, values, strict=False):
        write_entry(dtype, slot, 0, value)
    steps = [0] * len(values) if len(values) > 1 else [dtypes[0].itemsize]
    run_loop(ufunc, dtypes, slots, [1], [*steps, dtypes[-1].itemsize])
    return read_entry(dtypes[-1], pointer(slots[-1]))


def _extreme(test: str, a: Value, b: Value) -> Value:
    """The larger or smaller of two numbers of one class. A NaN wins."""
    is_first = binary(test, a, b).word
    if a.cls in FLOATS:
        is_first = is_first | compare_doubles("uno", a.word, a.word)
    return number(a.cls, select(is_first, a.word, b.word))


def on_entries(ufunc: Any, *given: Value) -> Value:
    """A ufunc's result for single numbers."""
    if any(x.cls in (str, bytes, type(None), *SHORT_TEXTS) for x in given):
        if ufunc not in (np.equal, np.not_equal):
            fail("NumPy is given something that is no number")
        is_equal = texts_equal(*given)
        return number(np.bool_, (0 if is_equal is None else is_equal) ^ (ufunc is np.not_equal))
    values = [as_number(x) or _refuse(ufunc, x) for x in given]
    cls = result_class(ufunc, *values)
    if all(type(x.kind) is Const for x in values):
        return const(folded(ufunc, *(x.constant for x in values)))
    if cls is np.float64 and ufunc in (np.sin, np.cos) and _is_the_c_librarys(ufunc):
        return number(cls, from_c(ufunc.__name__, float, cast(values[0], cls).word))
    return _by_instructions(ufunc, cls, values) or _by_loop(ufunc, values)


@functools.cache
def _is_the_c_librarys(ufunc: Any) -> bool:
    """Whether NumPy leaves a function to the C library, which is quicker to call without it."""
    numbers = np.random.default_rng(0).uniform(-10, 10, 4096)
    return bool(ufunc(numbers).tolist() == list(map(getattr(math, ufunc.__name__), numbers)))


def _by_instructions(ufunc: Any, cls: Any, values: Sequence[Value]) -> Value | None:
    """A ufunc's result for single numbers, if it is exact. Otherwise None."""
    a, *others = values
    if all(x.cls in PYTHON_NUMBERS for x in values):
        a = cast(a, np.dtype(a.cls).type)
    if ufunc is np.power and a.cls is np.bool_ and others[0].cls is int:
        fail("an array of truth values is raised to a power")  # whose type depends on the power
    if _is_square(ufunc, values):
        return binary("mul", cast(a, cls), cast(a, cls))
    if ufunc in _OPERATOR_OF and not (ufunc is np.power and cls in FLOATS):
        return binary(_OPERATOR_OF[ufunc], a, *others) if others else unary(_OPERATOR_OF[ufunc], a)
    if ufunc is np.minimum or ufunc is np.maximum:
        return _extreme("lt" if ufunc is np.minimum else "gt", *(cast(x, cls) for x in values))
    if ufunc in _LOGICAL:
        return binary(_LOGICAL[ufunc], *(cast(x, cls) for x in values))
    if ufunc is np.logical_not:
        return number(cls, nonzero(a) ^ 1)
    if ufunc is np.isnan:
        return number(cls, compare_doubles("uno", a.word, a.word) if a.cls in FLOATS else 0)
    if ufunc is np.isfinite:
        return number(cls, is_finite(a.word) if a.cls in FLOATS else 1)
    if ufunc in _EXACT and cls in FLOATS:
        return cast(number(float, intrinsic(_EXACT[ufunc], cast(a, cls).word)), cls)
    return None


def _refuse(ufunc: Any, value: Value) -> Value:
    raise UntranslatableError(
        f"it gives numpy.{ufunc.__name__} a {value.cls.__name__}",
        "Give it numbers, lists or arrays",
    )


def elementwise(function: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """A function of numbers, for arrays and sequences too. A result without axes is a number."""

    def for_arrays(*values: Value) -> Value:
        if any(map(_has_axes, values)):
            return map_entries(function, values).value
        return function(
            *(Array.of(x).get(Array.of(x).offset) if is_array(x) else x for x in values)
        )

    return with_arrays(operands, for_arrays)


def _has_axes(value: Value) -> bool:
    return is_array(value) and bool(Array.of(value).shape)


def _loop_types(ufunc: Any, values: Sequence[Value]) -> Sequence[Any]:
    """The dtypes of the inner loop that NumPy picks for numbers or arrays, the result's last."""
    given = [
        x.kind.detail if is_array(x) else x.cls if x.cls in (int, float) else np.dtype(x.cls)
        for x in values
    ]
    return tuple(folded(ufunc.resolve_dtypes, (*given, None)))


def _loop_operand(value: Value, dtype: Any, out: Array) -> tuple[Word, Word]:
    """The address and the stride with which NumPy hands an operand to an inner loop.

    They matter, because loops round differently for a single number or for a reversed array.
    """
    if not _has_axes(value):
        entry = Array.of(value).get(Array.of(value).offset) if is_array(value) else value
        write_entry(dtype, slot := scratch([0, 0]), 0, entry)
        return slot, 0
    array = Array.of(value).broadcast(out.shape)
    if len(out.shape) == 1 and array.dtype == dtype:
        return array.address, select(out.size > 1, array.strides[0], dtype.itemsize)
    copy = new_array(out.shape, dtype, like=[out])
    each(out.shape, [copy, array], lambda to, at: copy.set(to, array.get(at)))
    mirrored = array._replace(strides=[0 - stride for stride in array.strides])
    is_reversed = mirrored.is_contiguous() & (out.size > 1) if array.dtype == dtype else 0
    address = select(is_reversed, array.address, copy.address)
    return address, select(is_reversed, -dtype.itemsize, dtype.itemsize)


def _by_one_loop(ufunc: Any, *given: Value) -> Value:
    """A ufunc of arrays, by a single call of its inner loop, which has vector instructions."""
    values = [x if is_array(x) else as_number(x) or _refuse(ufunc, x) for x in given]
    *dtypes, result = _loop_types(ufunc, values)
    arrays = [Array.of(value) for value in values if is_array(value)]
    shape = common_shape([array.shape for array in arrays])
    out = new_array(shape, result, like=[array.broadcast(shape) for array in arrays])
    operands = [_loop_operand(*pair, out) for pair in zip(values, dtypes, strict=True)]
    addresses, steps = zip(*operands, (out.address, result.itemsize), strict=True)
    run_loop(ufunc, [*dtypes, result], addresses, [out.size], steps)
    return out.value


def _needs_loop(ufunc: Any, values: Sequence[Value]) -> bool:
    """Whether a ufunc is not written as instructions for these operands."""
    if ufunc is not np.power:
        return ufunc not in _WRITTEN_OUT
    has_floats = any((x.kind.detail.type if is_array(x) else x.cls) in FLOATS for x in values)
    return has_floats and not _is_square(ufunc, values)


def _is_square(ufunc: Any, values: Sequence[Value]) -> bool:
    is_two = type(values[-1].kind) is Const and values[-1].constant == 2
    return ufunc is np.square or (ufunc is np.power and is_two)


def apply(ufunc: Any, *operands: Value) -> Value:
    """`ufunc(*operands)`."""
    if ufunc is np.matmul:
        return split_all(list(map(to_array, operands)), _matmul)
    if ufunc.signature or ufunc.nout > 1 or len(operands) != ufunc.nin:
        raise UntranslatableError(f"it calls numpy.{ufunc.__name__}", "Write out its formula")

    def for_arrays(*values: Value) -> Value:
        if any(map(_has_axes, values)) and _needs_loop(ufunc, values):
            return _by_one_loop(ufunc, *values)
        return elementwise(functools.partial(on_entries, ufunc), values)

    return with_arrays(operands, for_arrays)


def _matmul(left: Value, right: Value) -> Value:
    a, b = Array.of(left), Array.of(right)
    if not {len(a.shape), len(b.shape)} <= {1, 2}:
        require(bool(a.shape and b.shape), ValueError)
        return call_python(np.matmul, [left, right])
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = (x if x.dtype == dtype else copied(x, dtype) for x in (a, b))
    require(same(a.shape[-1], b.shape[0]), ValueError)
    out = new_array([*a.shape[:-1], *b.shape[1:]], dtype)
    rows, columns = (a.shape[0] if a.shape[1:] else 1), (b.shape[1] if b.shape[1:] else 1)
    steps = [*[0, *a.strides][-2:], *[*b.strides, 0][:2]]
    steps += out.strides[0] if a.shape[1:] else 0, out.strides[-1] if b.shape[1:] else 0
    addresses, lengths = [a.address, b.address, out.address], [1, rows, b.shape[0], columns]
    run_loop(np.matmul, [dtype] * 3, addresses, lengths, [0, 0, 0, *steps])
    return out.value if out.shape else out.get(0)


def _chosen(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


@primitive()
def where(*operands: Value) -> Value:
    """`np.where` with three arguments, except that a result without axes is a number."""

    def choose(*given: Value) -> Value:
        condition, a, b = values = [as_number(x) or _refuse(np.where, x) for x in given]
        cls = result_class(_chosen, *values)
        return number(cls, select(nonzero(condition), cast(a, cls).word, cast(b, cls).word))

    return elementwise(choose, operands)
