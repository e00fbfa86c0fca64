"""Calls out of translated code: to NumPy's samplers, to the C library, and back to Python."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..machine.code import (
    Reg,
    UntranslatableError,
    Word,
    as_double,
    call_c,
    code,
    of_double,
    pointer,
    same,
    scratch,
)
from ..machine.flow import fail, require
from ..machine.heap import TABLE
from ..machine.kinds import Const, Number, Record, number_in
from ..machine.values import Value, integer, number
from ..state.objects import BITS
from .fields import load_field
from .numbers import NOT_FINITE, as_number, cast, from_c, intrinsic, is_finite
from .registry import primitive

_BINOMIAL_WORDS = 20  # for NumPy's `binomial_t`
# By the address of a running translation's table, what has its `callbacks`.
RUNNING: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@functools.cache
def _sampler(name: str) -> int:
    """The address of a function in NumPy's C interface for random numbers."""
    library = ctypes.CDLL(np.random._generator.__file__)  # type: ignore[attr-defined]
    return ctypes.cast(getattr(library, f"random_{name}"), ctypes.c_void_p).value or 0


def _operand(value: Value) -> str:
    if value.cls is float:
        return f"double {as_double(value.word)}"
    return f"i1 zeroext {value.word:d}" if value.cls is bool else f"i64 {value.word:d}"


@primitive()
def draw(result: Value, name: Value, generator: Value, *parameters: Value) -> Value:
    """One draw of a sampler. Each parameter's class, float, int or bool, says its type in C."""
    arguments = [f"i64 {load_field(generator, BITS).word:d}", *map(_operand, parameters)]
    if name.constant == "binomial":
        arguments.append(f"ptr {pointer(scratch([0] * _BINOMIAL_WORDS))}")
    function = f"random_{name.constant}", _sampler(name.constant)
    if result.constant is float:
        return number(float, of_double(call_c(*function, "double", *arguments)))
    return integer(Reg(code.write(call_c(*function, "i64", *arguments))))


def _double(value: Value) -> Word:
    return cast(as_number(value) or fail("a function of numbers is given none"), float).word


@primitive()
def c_function(name: Value, *values: Value) -> Value:
    """One of the C library's functions of doubles. Where `math` might raise, Python takes over."""
    require(is_finite(result := from_c(name.constant, float, *map(_double, values))), NOT_FINITE)
    return number(float, result)


@primitive()
def exact_function(name: Value, *values: Value) -> Value:
    """One of LLVM's exact functions of doubles, such as floor or fma."""
    return number(float, intrinsic(name.constant, *map(_double, values)))


def _live(kind: Any, words: list[int]) -> Any:
    """The Python value of a number, a tuple or an array, whose words are taken from the list."""
    if type(kind) is Const:
        return kind.value
    if type(kind) is Number:
        return number_in(kind.cls, words.pop(0))
    if kind.cls is tuple:
        return tuple(_live(field, words) for field in kind.fields)
    base, offset, *geometry = words.pop(0), *(_live(field, words) for field in kind.fields[1:])
    shape, strides = geometry[: len(geometry) // 2], geometry[len(geometry) // 2 :]
    memory = (ctypes.c_char * 2**40).from_address(base)
    return np.ndarray(shape, kind.detail, memory, offset, strides)


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))  # type: ignore[misc]
def _call_back(table: int, index: int, words: Any) -> int:
    try:
        RUNNING[table].callbacks[index](words)
    except Exception:  # which Python will meet again when it repeats the rollout
        return 1
    return 0


def _is_passable(kind: Any) -> bool:
    if type(kind) is Record and kind.cls is tuple:
        return all(map(_is_passable, kind.fields))
    return type(kind) in (Const, Number) or kind.cls is np.ndarray


@primitive()
def in_python(function: Value, out: Value, *arguments: Value, **named: Value) -> Value:
    """Fill an array with the result of a pure function of NumPy's, which Python calls.

    That takes some microseconds, so it is for what is rare, or what only NumPy can get right.
    """
    values: Sequence[Value] = [out, *arguments, *named.values()]
    kinds, count = [value.kind for value in values], sum(len(value.words) for value in values)
    if not all(map(_is_passable, kinds)):
        raise UntranslatableError(f"it gives numpy.{function.constant.__name__} an object")
    called: Callable[..., Any] = function.constant
    names, positional = list(named), len(arguments)

    def run(words: Any) -> None:
        left = words[:count]
        target, *given = (_live(kind, left) for kind in kinds)
        result = called(*given[:positional], **dict(zip(names, given[positional:], strict=True)))
        if (np.shape(result), np.result_type(result)) != (target.shape, target.dtype):
            raise TypeError
        target[...] = result

    code.facts.callbacks.append(run)
    words = pointer(scratch([word for value in values for word in value.words]))
    passed = f"i64 {TABLE}", f"i64 {len(code.facts.callbacks) - 1}", f"ptr {words}"
    address = ctypes.cast(_call_back, ctypes.c_void_p).value or 0
    failed = Reg(code.write(call_c("call_back", address, "i64", *passed)))
    require(same(failed, 0), f"numpy.{called.__name__} raises, or gives another shape or type")
    return out
