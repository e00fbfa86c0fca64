"""Arithmetic on single numbers, with Python's meaning or NumPy's.

The class of each result is found by trying the real operator on examples.
"""

import ctypes
import enum
import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..machine.code import (
    Reg,
    UntranslatableError,
    Word,
    as_double,
    below,
    call,
    call_c,
    code,
    load,
    of_double,
    of_flag,
    same,
    scratch,
    select,
    store,
)
from ..machine.flow import Label, branch, fail, loop, require
from ..machine.kinds import BOOLS, FLOATS, NUMBERS, PYTHON_NUMBERS, Const, word_of
from ..machine.values import Value, const, number

OVERFLOW = "an integer needs more than 64 bits"
NOT_FINITE = "a function's result is not finite"
ZERO, ONE, INFINITY = word_of(0.0), word_of(1.0), word_of(float("inf"))
COMPARISONS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}
_PURE = " memory(none) nounwind willreturn"  # so that LLVM makes equal calls only once
_C = ctypes.CDLL(None)


def as_number(value: Value) -> Value | None:
    """A value as a number, if it is one. An IntEnum's member is."""
    if value.cls in NUMBERS:
        return value
    member = value.kind.value if type(value.kind) is Const else None
    is_number = isinstance(member, int | float)
    return const(member.value) if isinstance(member, enum.Enum) and is_number else None


def index_of(value: Value) -> Word:
    """The word of an integer that is used as an index or a size."""
    found = as_number(value)
    if found is None or found.cls in FLOATS or found.cls is np.bool_:
        if value.cls is np.ndarray:
            raise UntranslatableError("it uses an array as an index or a size", "Use int()")
        fail(TypeError)
    return found.word


def folded(function: Callable[..., Any], *values: Any, **named: Any) -> Any:
    """Call a pure function now. If it raises, so does the translated code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*values, **named)
    except Exception as error:
        fail(type(error))


@functools.cache
def _class_of_result(function: Any, *classes: type) -> type:
    try:
        with warnings.catch_warnings(action="ignore"):
            return type(function(*(cls(1) for cls in classes)))
    except TypeError:
        return TypeError


def result_class(function: Any, *values: Value) -> Any:
    """The class of what a function gives for numbers like these."""
    cls = _class_of_result(function, *(value.cls for value in values))
    if cls is TypeError:
        fail(TypeError)
    if cls not in NUMBERS:
        raise UntranslatableError(f"it makes a number of the type {cls.__name__}", "Use float32")
    return cls


def doubles(instruction: str, *words: Word) -> Reg:
    """The word of an instruction on doubles, such as fadd."""
    return of_double(f"{instruction} double {', '.join(map(as_double, words))}")


def compare_doubles(test: str, a: Word, b: Word) -> Reg:
    """The word of one of LLVM's comparisons of doubles, such as olt."""
    return of_flag(f"fcmp {test} double {_fenced(a)}, {_fenced(b)}")


def _fenced(word: Word) -> str:
    """A double whose origin LLVM cannot see.

    If x was a float32, it takes `0.0 if x > 0 else x` for a minimum, and loses the sign of -0.0.
    """
    if not isinstance(word, Reg):
        return as_double(word)
    return code.write(call("llvm.arithmetic.fence.f64", "double", f"double {as_double(word)}"))


def intrinsic(name: str, *words: Word) -> Reg:
    """The word of an exact function of doubles that LLVM has, such as sqrt."""
    arguments = (f"double {as_double(word)}" for word in words)
    return of_double(call(f"llvm.{name}.f64", "double", *arguments))


def from_c(name: str, cls: type, *words: Word) -> Reg:
    """The word of one of the C library's functions, in the precision of this class."""
    name += "f" * (cls is np.float32)
    address = ctypes.cast(getattr(_C, name), ctypes.c_void_p).value or 0
    if cls is not np.float32:
        operands = (f"double {as_double(x)}" for x in words)
        return of_double(call_c(name, address, "double", *operands) + _PURE)
    singles = (f"float {as_single(word)}" for word in words)
    return of_single(call_c(name, address, "float", *singles))


def as_single(word: Word) -> str:
    """A float's word as an operand of 32 bits."""
    return code.write(f"fptrunc double {as_double(word)} to float")


def of_single(instruction: str) -> Reg:
    """The word of an instruction whose result is a float of 32 bits."""
    return of_double(f"fpext float {code.write(instruction)} to double")


def is_finite(word: Word) -> Word:
    """1 if a float's word is neither infinite nor NaN."""
    return compare_doubles("olt", intrinsic("fabs", word), INFINITY)


def nonzero(value: Value) -> Word:
    """The truth of a number."""
    if type(value.kind) is Const:
        return int(bool(value.kind.value))
    if value.cls in FLOATS:
        return compare_doubles("une", value.word, ZERO)
    return value.word if value.cls in BOOLS else of_flag(f"icmp ne i64 {value.word:d}, 0")


def _wrapped(word: Word, cls: Any) -> Word:
    """A result of 64 bits, as a narrower class keeps it."""
    if cls is np.float32:
        return of_double(f"fpext float {as_single(word)} to double")
    if cls in FLOATS or cls is int or cls is np.int64:
        return word
    if cls in BOOLS:
        return same(word, 0) ^ 1
    if cls is np.uint64:
        require(word >= 0, OVERFLOW)
        return word
    bits, is_signed = 8 * int(np.dtype(cls).itemsize), issubclass(cls, np.signedinteger)
    half = is_signed << (bits - 1)
    return ((word + half) & ((1 << bits) - 1)) - half


def cast(value: Value, cls: Any) -> Value:
    """A number in another class. As in NumPy, its own integers wrap, and Python's must fit."""
    source = value.cls
    if source is cls:
        return value
    if type(value.kind) is Const:
        is_python = source in PYTHON_NUMBERS or cls in PYTHON_NUMBERS
        return const(folded(cls if is_python else lambda x: x.astype(cls), value.kind.value))
    word = value.word
    if cls in BOOLS:
        return number(cls, nonzero(value))
    if cls in FLOATS:
        if source in FLOATS:
            return number(cls, _wrapped(word, cls))
        if cls is np.float32 and source is not int:
            return number(cls, of_single(f"sitofp i64 {word:d} to float"))
        return number(cls, _wrapped(of_double(f"sitofp i64 {word:d} to double"), cls))
    if source in FLOATS:
        fits = compare_doubles("olt", intrinsic("fabs", word), word_of(2.0**63))
        require(fits, "a float that is too large, or NaN, is made an integer")
        word = Reg(code.write(f"fptosi double {as_double(word)} to i64"))
    narrow = word if source in BOOLS else _wrapped(word, cls)
    if source is int or source in FLOATS:
        require(same(narrow, word), f"a number does not fit an {cls.__name__}")
    return number(cls, narrow)


def _exact(value: Value) -> None:
    """Make sure that a Python int is the same as a float."""
    if value.cls is int:
        require(below(value.word + 2**53, 2**54), "an integer is too large for a float")


def _checked(name: str, a: Word, b: Word) -> Word:
    both = code.write(
        call(f"llvm.s{name}.with.overflow.i64", "{i64, i1}", f"i64 {a:d}", f"i64 {b:d}")
    )
    require(of_flag(f"extractvalue {{i64, i1}} {both}, 1") ^ 1, OVERFLOW)
    return Reg(code.write(f"extractvalue {{i64, i1}} {both}, 0"))


def _in_register(word: Word) -> Reg:
    return word if isinstance(word, Reg) else Reg(code.write(f"add i64 {word:d}, 0"))


def _integer_power(cls: type, a: Word, b: Word) -> Word:
    times: Callable[[Any, Any], Any] = (
        functools.partial(_checked, "mul") if cls is int else operator.mul
    )
    if not isinstance(b, Reg) and 0 <= b < 5:
        return functools.reduce(times, [_in_register(a)] * b, 1)
    require(b >= 0, "an integer is raised to a negative power")
    state, done = scratch([1, a, b]), Label()

    def square_and_multiply(_round: Word) -> None:
        result, base, left = (load(state, at) for at in range(3))
        store(state, 0, times(result, select(left & 1, base, 1)))
        branch(left < 2, done.jump)
        store(state, 1, times(base, base))
        store(state, 2, left >> 1)

    done.follow(lambda: loop(square_and_multiply))
    done.land()
    return load(state)


def _integer_divmod(name: str, a: Reg, b: Word) -> Word:
    """Python's quotient or remainder, from C's. The divisor is not 0."""
    require((same(b, -1) & same(a, -(2**63))) ^ 1, OVERFLOW)
    rest = a % b
    is_below = (same(rest, 0) ^ 1) & ((rest ^ b) < 0)
    return a // b - is_below if name == "floordiv" else rest + select(is_below, b, 0)


def _on_integers(name: str, cls: Any, a: Word, b: Word) -> Word:
    a = _in_register(a)
    if name in ("add", "sub", "mul") and cls is int:
        return _checked(name, a, b)
    if name in ("floordiv", "mod"):
        if cls is int:
            require(same(b, 0) ^ 1, ZeroDivisionError)
            return _integer_divmod(name, a, b)
        return select(same(b, 0), 0, _integer_divmod(name, a, select(same(b, 0), 1, b)))
    if name in ("lshift", "rshift"):
        bits = 64 if cls is int else 8 * np.dtype(cls).itemsize
        require(below(b, bits), "an integer is shifted too far")
        if name == "lshift" and cls is int:
            require(same(_in_register(a << b) >> b, a), OVERFLOW)
    return _integer_power(cls, a, b) if name == "pow" else getattr(operator, name)(a, b)


def _float_divmod(name: str, cls: type, a: Word, b: Word) -> Word:
    """The quotient or the remainder of two floats, rounded as Python and NumPy round them."""

    def rounded(instruction: str, x: Word, y: Word) -> Word:
        return _wrapped(doubles(instruction, x, y), cls)

    rest = from_c("fmod", float, a, b)
    has_rest = compare_doubles("une", rest, ZERO)
    is_off = has_rest & (compare_doubles("olt", b, ZERO) ^ compare_doubles("olt", rest, ZERO))
    if name == "mod":
        moved = select(is_off, rounded("fadd", rest, b), rest)
        return select(has_rest, moved, intrinsic("copysign", ZERO, b))
    ratio = rounded("fdiv", rounded("fsub", a, rest), b)
    ratio = select(is_off, rounded("fsub", ratio, ONE), ratio)
    whole = intrinsic("floor", ratio)
    is_nearer = compare_doubles("ogt", doubles("fsub", ratio, whole), word_of(0.5))
    zero = intrinsic("copysign", ZERO, doubles("fdiv", a, b))
    nearest = select(is_nearer, doubles("fadd", whole, ONE), whole)
    return select(compare_doubles("une", ratio, ZERO), nearest, zero)


def _square(a: Word) -> Word:
    """`pow(a, 2)`. That is the product, unless it lies so near a tie that `pow` may miss it."""
    product = doubles("fmul", a, a)
    error = intrinsic("fma", a, a, doubles("fneg", product))
    moved = doubles("fadd", product, doubles("fmul", error, word_of(1.125)))
    is_clear = compare_doubles("oeq", moved, product)
    is_clear = is_clear & compare_doubles("ogt", product, word_of(1e-280))  # type: ignore[assignment]
    by_pow = functools.partial(from_c, "pow", float, a, word_of(2.0))
    return branch(is_clear, lambda: number(float, product), lambda: number(float, by_pow())).word


def _on_floats(name: str, cls: Any, a: Word, b: Word) -> Word:
    if name in ("floordiv", "mod", "truediv") and cls is float:
        require(compare_doubles("une", b, ZERO), ZeroDivisionError)
    if name in ("floordiv", "mod"):
        by_zero = doubles("fdiv", a if name == "floordiv" else ZERO, b)
        return select(compare_doubles("une", b, ZERO), _float_divmod(name, cls, a, b), by_zero)
    if name != "pow":
        return doubles({"truediv": "fdiv"}.get(name, f"f{name}"), a, b)
    is_square = cls is not np.float32 and not isinstance(b, Reg) and b == word_of(2.0)
    power = _square(a) if is_square else from_c("pow", cls, a, b)
    if cls is float:  # where Python raises, or gives a complex number
        require(is_finite(power) | (is_finite(a) & is_finite(b)) ^ 1, NOT_FINITE)
    return power


def _compared(name: str, a: Value, b: Value) -> Word:
    if a.cls not in FLOATS and b.cls not in FLOATS:
        test = name if name in ("eq", "ne") else f"s{name}"
        return of_flag(f"icmp {test} i64 {a.word:d}, {b.word:d}")
    if (cls := result_class(operator.add, a, b)) is float:
        _exact(a)
        _exact(b)
    return compare_doubles(COMPARISONS[name], cast(a, cls).word, cast(b, cls).word)


def binary(name: str, a: Value, b: Value) -> Value:
    """`a OP b` for two numbers. `name` is that of the function in the module `operator`."""
    function = getattr(operator, name)
    if type(a.kind) is Const and type(b.kind) is Const:
        if name in ("pow", "lshift") and a.cls is int and abs(b.kind.value) > 4096:
            fail(OVERFLOW)
        result = folded(function, a.kind.value, b.kind.value)
        return const(result) if type(result) in NUMBERS else fail(NOT_FINITE)
    cls = result_class(function, a, b)
    if name in COMPARISONS:
        return number(cls, _compared(name, a, b))
    if name == "pow" and cls is int:
        return branch(
            b.word < 0,
            lambda: binary(name, cast(a, float), b),
            lambda: number(int, _integer_power(int, a.word, b.word)),
        )
    if name == "truediv" and cls is float and float not in (a.cls, b.cls):
        _exact(a)
        _exact(b)
    operate = _on_floats if cls in FLOATS else _on_integers
    return number(cls, _wrapped(operate(name, cls, cast(a, cls).word, cast(b, cls).word), cls))


def unary(name: str, a: Value) -> Value:
    """`neg`, `pos`, `abs` or `invert` of a number."""
    function = getattr(operator, name)
    if type(a.kind) is Const:
        return const(folded(function, a.kind.value))
    cls = result_class(function, a)
    word = cast(a, cls).word
    if name == "pos" or (name == "abs" and cls is np.bool_):
        return number(cls, word)
    if cls in FLOATS:
        return number(cls, intrinsic("fabs", word) if name == "abs" else doubles("fneg", word))
    if name == "invert":
        return number(cls, word ^ 1 if cls is np.bool_ else _wrapped(word ^ -1, cls))
    negative = _on_integers("sub", cls, 0, word)
    return number(
        cls, _wrapped(select(word < 0, negative, word) if name == "abs" else negative, cls)
    )
