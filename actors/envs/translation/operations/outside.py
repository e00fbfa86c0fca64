"""Calls out of translated code: to NumPy's samplers, to the C library, and back to Python."""

import contextlib
import ctypes
import functools
import itertools
import math
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..machine.code import (
    Reg,
    UntranslatableError,
    Word,
    as_double,
    call_c,
    code,
    load,
    move_bytes,
    of_double,
    pointer,
    same,
    scratch,
)
from ..machine.flow import fail, require, split_all, split_fields
from ..machine.heap import TABLE
from ..machine.kinds import NUMBERS, Const, Kind, Number, Record, leaves_in, number_in, word_of
from ..machine.values import Value, const, integer, number, record
from ..state.objects import BITS, address_of
from .arrays import Array, is_array, new_array
from .containers import is_short_tuple, sequence_of
from .converting import is_sequence, to_array
from .fields import load_field
from .numbers import NOT_FINITE, as_number, cast, folded, from_c, intrinsic, is_finite
from .registry import primitive

_BINOMIAL_WORDS = 20  # for NumPy's `binomial_t`
# By the address of a running translation's table, what has its `callbacks`.
RUNNING: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@functools.cache
def _sampler(name: str) -> int:
    """The address of a function in NumPy's C interface for random numbers."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, f"random_{name}"), ctypes.c_void_p).value or 0


def _operand(value: Value) -> str:
    if is_array(value):
        return f"ptr {pointer(Array.of(value).address)}"
    if value.cls is float:
        return f"double {as_double(value.word)}"
    return f"i1 zeroext {value.word:d}" if value.cls is bool else f"i64 {value.word:d}"


@primitive()
def draw(result: Value, name: Value, generator: Value, *parameters: Value) -> Value:
    """A sampler's draw. Each parameter's class says its type in C; an array is a pointer."""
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
    if kind.cls is not np.ndarray:
        return tuple(_live(field, words) for field in kind.fields)
    base, offset, *geometry = words.pop(0), *(_live(field, words) for field in kind.fields[1:])
    shape, strides = geometry[: len(geometry) // 2], geometry[len(geometry) // 2 :]
    memory = memoryview((ctypes.c_char * 2**40).from_address(base)).toreadonly()
    return np.ndarray(shape, kind.detail, memory, offset, strides)


def _sides(array: Any) -> Sequence[Kind]:
    """The kinds of the lengths of an array's axes, which follow its buffer and its offset."""
    return list(array.fields[2 : 1 + len(array.fields) // 2])


def _example(kind: Any, side: int, fill: Callable[..., Any]) -> Any:
    """A value of a kind. Any axis whose length is not known now gets this `side`."""
    if type(kind) is Const:
        return kind.value
    if type(kind) is Number:
        return kind.cls(1)
    if kind.cls is np.ndarray:
        shape = [x.value if type(x) is Const else side for x in _sides(kind)]
        return fill(shape).astype(kind.detail)
    if type(kind) is Record and issubclass(kind.cls, tuple):
        return tuple(_example(field, side, fill) for field in kind.fields)
    raise UntranslatableError("it gives NumPy something other than numbers and arrays")


def _rising(shape: Sequence[int]) -> Any:
    return np.arange(math.prod(shape)).reshape(shape)


def _regular(shape: Sequence[int]) -> Any:
    """Ones, but for a larger diagonal, so that a matrix can be inverted."""
    return np.ones(shape) + (np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 0)


def _example_result(function: Callable[..., Any], kinds: Sequence[Kind]) -> Any:
    """What a function gives for some values of these kinds, or None if it takes none."""
    arrays = [x for kind in kinds for _, x in leaves_in(kind) if x.cls is np.ndarray]
    lengths = [x.value for array in arrays for x in _sides(array) if type(x) is Const]
    counts = [x.value for x in kinds if type(x) is Const and x.cls is int and abs(x.value) < 1000]
    sides: list[int] = [2, *sorted({*lengths, *(abs(count) + 1 for count in counts)})]
    fills: list[Callable[..., Any]] = [_regular, _rising, np.zeros]
    for side, fill in itertools.product(sides, fills):
        examples = [_example(kind, side, fill) for kind in kinds]
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return function(*examples)
    return None


def _form(result: Any) -> Any:
    """All that translated code takes for granted about a result."""
    if isinstance(result, tuple | list):
        return type(result), *map(_form, result)
    return (result.dtype, result.ndim) if type(result) is np.ndarray else type(result)


def _result_words(result: Any, held: list[Any]) -> list[int]:
    """A result's numbers, and each array's address, shape and strides. `held` keeps the arrays."""
    if isinstance(result, tuple | list):
        return [word for part in result for word in _result_words(part, held)]
    if type(result) in NUMBERS:
        return [int(np.int64(word_of(result)))]  # which raises if it does not fit
    if type(result) is not np.ndarray:
        raise UntranslatableError(f"it makes a {type(result).__name__}", "Do that in __init__")
    held.append(dense := result.copy("K"))
    return [address_of(dense), *dense.shape, *dense.strides]


def _result_value(example: Any, words: Iterator[Word]) -> Value:
    """A result like the example, from what `_result_words` has given."""
    if isinstance(example, tuple | list):
        parts = [_result_value(part, words) for part in example]
        return sequence_of(list, parts) if type(example) is list else record(type(example), parts)
    if type(example) in NUMBERS:
        return number(type(example), next(words))
    address, *geometry = itertools.islice(words, 1 + 2 * example.ndim)
    out = new_array(geometry[: example.ndim], example.dtype)
    move_bytes(out.address, address, out.size * example.itemsize)
    return (out._replace(strides=geometry[example.ndim :]) if example.ndim > 1 else out).value


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))  # type: ignore[untyped-decorator]
def _run_callback(table: int, index: int, words: Any) -> int:
    try:
        RUNNING[table].callbacks[index](words)
    except Exception:  # which Python will meet again when it repeats the rollout
        return 1
    return 0


def call_back(
    function: Callable[..., Any], values: Sequence[Value], example: Any, name: str
) -> Value:
    """Have Python call a function, whose result must have the types of the example.

    Each value is a number, a constant, a short tuple or an array, and is of one family.
    """
    kinds, given = [x.kind for x in values], [word for x in values for word in x.words]
    form, held, count = _form(example), list[Any](), len(_result_words(example, []))

    def run(words: Any) -> None:
        left = words[: len(given)]
        if _form(result := function(*(_live(kind, left) for kind in kinds))) != form:
            raise TypeError
        held.clear()
        for at, word in enumerate(_result_words(result, held)):
            words[at] = word

    code.facts.callbacks.append(run)
    table = scratch([*given, *[0] * count])
    passed = f"i64 {TABLE}", f"i64 {len(code.facts.callbacks) - 1}", f"ptr {pointer(table)}"
    address = ctypes.cast(_run_callback, ctypes.c_void_p).value or 0
    failed = Reg(code.write(call_c("call_back", address, "i64", *passed)))
    require(same(failed, 0), f"{name} raises, or gives a result of another type")
    return _result_value(example, iter([load(table, at) for at in range(count)]))


def call_python(function: Any, arguments: Sequence[Value], **named: Value) -> Value:
    """Have Python call a pure function of numbers and arrays, which returns no view of them.

    That takes some microseconds, so it is for what is rare, or what only NumPy can get right.
    The types in its result are found by trying it on examples, and are checked at each call.
    """
    if "out" in named:
        raise UntranslatableError(f"it calls {function.__name__} with out=", "Assign the result")

    def with_names(*given: Any) -> Any:
        by_name = dict(zip(named, given[len(arguments) :], strict=True))
        return function(*given[: len(arguments)], **by_name)

    def for_values(*values: Value) -> Value:
        name = function.__name__
        if (example := _example_result(with_names, [x.kind for x in values])) is None:
            raise UntranslatableError(f"it calls {name} with arguments that have no translation")
        return call_back(with_names, values, example, name)

    def for_one(known: Value) -> Value:
        values = [
            x if is_short_tuple(x) or not is_sequence(x) else to_array(x) for x in known.fields
        ]
        return split_all(values, for_values)

    return split_fields(record(tuple, [*arguments, *named.values()]), for_one)


@primitive()
def in_python(function: Value, /, *arguments: Value, **named: Value) -> Value:
    """`function(*arguments, **named)`, as `call_python` has it done."""
    return call_python(function.constant, arguments, **named)


@primitive()
def at_once(function: Value, *arguments: Value) -> Value:
    """What a pure function gives for constants, found while translating."""
    return const(folded(function.constant, *(argument.constant for argument in arguments)))
