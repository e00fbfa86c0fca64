"""NumPy's universal functions and reductions.

Exact ones become instructions. Any other calls NumPy's own inner loop, so it rounds as NumPy does.
"""

import ctypes
import functools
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
from ..machine.flow import branch, fail, repeat, require, split_all
from ..machine.kinds import FLOATS, NUMBERS, PYTHON_NUMBERS, SHORT_TEXTS, Const
from ..machine.values import Value, const, number
from .arrays import (
    Array,
    axis_of,
    copied,
    each,
    is_array,
    is_inside,
    lined_up,
    map_entries,
    new_array,
    read_entry,
    write_entry,
)
from .converting import is_sequence, to_array, with_arrays
from .numbers import (
    as_number,
    binary,
    cast,
    compare_doubles,
    folded,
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
_PAIRWISE_FROM = 8  # NumPy adds fewer floats one by one


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's stable C interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


def _run_loop(ufunc: Any, dtypes: Sequence[Any], *tables: Sequence[Word]) -> None:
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


def _by_loop(ufunc: Any, values: Sequence[Value], are_single: Sequence[bool]) -> Value:
    given = [x.cls if x.cls in (int, float) else np.dtype(x.cls) for x in values]
    dtypes = ufunc.resolve_dtypes((*given, None))
    slots = [scratch([0, 0]) for _ in dtypes]
    for slot, dtype, value in zip(slots, dtypes, values, strict=False):
        write_entry(dtype, slot, 0, value)
    # Some loops go another way for an operand that is a single number, which has no stride.
    steps = [
        dtype.itemsize * (not x) for dtype, x in zip(dtypes, (*are_single, False), strict=True)
    ]
    _run_loop(ufunc, dtypes, slots, [1], steps if len(values) > 1 else [x.itemsize for x in dtypes])
    return read_entry(dtypes[-1], pointer(slots[-1]))


def _extreme(test: str, a: Value, b: Value) -> Value:
    """The larger or smaller of two numbers of one class. A NaN wins."""
    is_first = binary(test, a, b).word
    if a.cls in FLOATS:
        is_first = is_first | compare_doubles("uno", a.word, a.word)
    return number(a.cls, select(is_first, a.word, b.word))


def _on_entries(ufunc: Any, are_single: Sequence[bool], *given: Value) -> Value:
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
    return _by_instructions(ufunc, cls, values) or _by_loop(ufunc, values, are_single)


def _by_instructions(ufunc: Any, cls: Any, values: Sequence[Value]) -> Value | None:
    """A ufunc's result for single numbers, if it is exact. Otherwise None."""
    a, *others = values
    if all(x.cls in PYTHON_NUMBERS for x in values):
        a = cast(a, np.dtype(a.cls).type)
    is_square = ufunc is np.power and others[0].is_constant and others[0].constant == 2
    if ufunc is np.power and a.cls is np.bool_ and others[0].cls is int:
        fail("an array of truth values is raised to a power")  # whose type depends on the power
    if ufunc is np.square or is_square:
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
        if any(is_array(x) and Array.of(x).shape for x in values):
            return map_entries(function, values).value
        return function(
            *(Array.of(x).get(Array.of(x).offset) if is_array(x) else x for x in values)
        )

    return with_arrays(operands, for_arrays)


def apply(ufunc: Any, *operands: Value) -> Value:
    """`ufunc(*operands)`."""
    if ufunc is np.matmul:
        return split_all(list(map(to_array, operands)), _matmul)
    if ufunc.signature or ufunc.nout > 1 or len(operands) != ufunc.nin:
        raise UntranslatableError(f"it calls numpy.{ufunc.__name__}", "Write out its formula")
    are_single = [not (is_array(x) or is_sequence(x)) for x in operands]
    return elementwise(functools.partial(_on_entries, ufunc, are_single), operands)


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
    _run_loop(np.matmul, [dtype] * 3, addresses, lengths, [0, 0, 0, *steps])
    return out.value if out.shape else out.get(0)


def _reduced_line(ufunc: Any, line: Array, cls: Any, is_innermost: Word) -> Value:
    """Reduce one axis. NumPy adds the innermost one in pairs, and any other from left to right."""
    [count], [stride] = line.shape, line.strides
    first = line.get(line.offset) if ufunc.identity is None else const(ufunc.identity)

    def one_by_one() -> Value:
        def step(at: Word, total: Word) -> list[Word]:
            entry = cast(line.get(line.offset + at * stride), cls)
            return [_on_entries(ufunc, (), number(cls, total), entry).word]

        start = int(ufunc.identity is None)
        rest = repeat(count - start, lambda at, x: step(at + start, x), cast(first, cls).word)
        return number(cls, rest[0])

    def by_numpy() -> Value:
        total, start = scratch([0]), int(ufunc.identity is None)
        write_entry(line.dtype, total, 0, first)
        addresses = [total, line.address + start * stride, total]
        _run_loop(ufunc, [line.dtype] * 3, addresses, [count - start], [0, stride, 0])
        return read_entry(line.dtype, pointer(total))

    if cls not in FLOATS or ufunc not in (np.add, np.minimum, np.maximum):
        return one_by_one()
    if ufunc is np.add:
        return branch(is_innermost & (count >= _PAIRWISE_FROM), by_numpy, one_by_one)
    found = one_by_one()  # which of 0.0 and -0.0 wins depends on NumPy's vector instructions
    return branch(is_innermost & (nonzero(found) ^ 1), by_numpy, lambda: found)


def _is_innermost(array: Array, axis: int) -> Word:
    """1 if no other axis of several entries varies faster in memory."""
    found: Word = 1
    for other, side in enumerate(array.shape):
        if other < axis:
            found &= is_inside(other, axis, [array]) ^ 1
        elif other > axis:
            found &= select(side > 1, is_inside(axis, other, [array]), 1)
    return found


def _reduced_whole(ufunc: Any, array: Array, cls: Any) -> Value:
    if ufunc.identity is None:
        require(array.size > 0, ValueError)
    if ufunc is np.add and cls in FLOATS and len(array.shape) > 1:
        is_at_once = array.is_contiguous() | (array.size <= np.getbufsize())
        require(is_at_once, "it sums a large array whose rows lie apart")
    return _reduced_line(ufunc, lined_up(array), cls, 1)


@primitive()
def reduce(function: Value, value: Value, axis: Value) -> Value:
    """`ufunc.reduce`, over one axis or over all."""
    ufunc, array = function.constant, Array.of(value)
    cls = type(folded(ufunc.reduce, np.ones(1, array.dtype)))
    if cls not in NUMBERS:
        raise UntranslatableError("it reduces an array of text")
    if axis.constant is None or len(array.shape) < 2:
        axis_of(axis.constant or 0, 1)
        return _reduced_whole(ufunc, array, cls)
    along = axis_of(axis.constant, len(array.shape))
    if ufunc.identity is None:
        require(array.shape[along] > 0, ValueError)
    shape, strides = list(array.shape), list(array.strides)
    line = array._replace(shape=[shape.pop(along)], strides=[strides.pop(along)])
    starts, is_innermost = array._replace(shape=shape, strides=strides), _is_innermost(array, along)
    out = new_array(shape, cls, like=[starts])

    def write(to: Word, at: Word) -> None:
        out.set(to, _reduced_line(ufunc, line._replace(offset=at), cls, is_innermost))

    each(shape, [out, starts], write)
    return out.value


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
