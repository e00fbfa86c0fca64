"""What kernels need and numba lacks: BLAS on views, a clock, and calls by address."""

import contextlib
import functools
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import scipy
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from numba.np.arrayobj import populate_array

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BLAS = "scipy.linalg.cython_blas"


@contextlib.contextmanager
def blas_imported() -> Iterator[None]:
    """Have SciPy's BLAS module in `sys.modules`. Its package would add a fifth to a start."""
    if _BLAS in sys.modules:
        yield
        return
    spec = PathFinder.find_spec(_BLAS, [str(Path(scipy.__file__).with_name("linalg"))])
    assert spec is not None
    assert spec.loader is not None
    sys.modules[_BLAS] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_BLAS])
    yield
    del sys.modules[_BLAS]  # or a later import of the package would leave it out


# Linked by name when a kernel loads. An address in the code would keep it out of the cache.
with blas_imported():
    binding.add_symbol("yimpala_sgemm", get_cython_function_address(_BLAS, "sgemm"))


def expression(generate: Callable[..., Any], returned: Callable[..., Any]) -> Any:
    """A function for kernels. `generate` writes its LLVM IR, and `returned` gives its type."""

    def typed(_typing: Any, *given: Any) -> Any:
        kinds = tuple(map(types.unliteral, given))
        result = returned(*kinds)

        def unpacked(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            arguments = cgutils.unpack_tuple(builder, values[0])
            return generate(context, builder, result(*kinds), arguments)

        return result(types.StarArgTuple.from_types(kinds)), unpacked

    return intrinsic(typed)


def statement(generate: Callable[..., None]) -> Any:
    """A function for kernels that returns nothing. `generate` writes its LLVM IR."""
    return expression(generate, lambda *_: types.void)


def call_c(builder: Any, name: str, *arguments: Any) -> None:
    """Call a function of the C library by its name, which leaves a kernel fit for the cache."""
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, (start, *shape) = signature.return_type, values[1:]
    source = context.make_array(signature.args[0])(context, builder, values[0])
    inner = cgutils.unpack_tuple(builder, source.shape)[1:]
    offset = functools.reduce(builder.mul, inner, start)
    shape, strides = shape + inner, [source.itemsize]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    view = context.make_array(kind)(context, builder)
    layout = {"shape": shape, "strides": strides, "itemsize": source.itemsize}
    populate_array(view, data=builder.gep(source.data, [offset]), meminfo=None, **layout)
    return view._getvalue()


# `part(array, start, *shape)` is `array[start:][:prod(shape)].reshape(*shape, ...)`, for an array
# in C's order. It checks nothing, and so compiles and runs much faster than a slice.
part = expression(_view, lambda array, _, *shape: array.copy(ndim=array.ndim + len(shape) - 1))


def _call(builder: Any, name: str, pointers: list[Any], *values: Any) -> None:
    call_c(builder, name, *values, *(builder.bitcast(p, cgutils.voidptr_t) for p in pointers))


def _matmul(context: Any, builder: Any, signature: Any, values: Any) -> None:
    def ref(value: Any) -> Any:
        return cgutils.alloca_once_value(builder, value)

    def matrix(index: int) -> list[Any]:
        array = context.make_array(signature.args[index])(context, builder, values[index])
        stride = builder.sdiv(builder.extract_value(array.strides, 0), _LONG(4))
        return [array.data, ref(builder.trunc(stride, _INT))]

    _, flip_a, _, flip_b, _, add, *sizes = values
    flip_a, flip_b = (ref(builder.select(flip, *map(_BYTE, b"TN"))) for flip in (flip_a, flip_b))
    rows, columns, inner = (ref(builder.trunc(size, _INT)) for size in sizes)
    one, keep = ref(ir.FloatType()(1)), ref(builder.uitofp(add, ir.FloatType()))
    # BLAS is column-major, so it computes the transpose: b' a'.
    shape = [flip_b, flip_a, columns, rows, inner]
    b, a, out = map(matrix, (2, 0, 4))
    _call(builder, "yimpala_sgemm", [*shape, one, *b, *a, keep, *out])


def _clock(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    timespec = cgutils.alloca_once(builder, ir.ArrayType(_LONG, 2))
    _call(builder, "clock_gettime", [timespec], _INT(time.CLOCK_MONOTONIC))
    seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(timespec), 2)
    return builder.add(builder.mul(seconds, _LONG(10**9)), nanoseconds)


def _move(context: Any, builder: Any, signature: Any, values: Any) -> None:
    target, source = (
        context.make_array(k)(context, builder, v)
        for k, v in zip(signature.args, values, strict=True)
    )
    cgutils.raw_memmove(builder, target.data, source.data, source.nitems, source.itemsize)


# `move(target, source)`: copies all of source to the start of target, which it may overlap.
move = statement(_move)
# `matmul(a, flip_a, b, flip_b, out, add, rows, columns, inner)`: out = a @ b, or out += a @ b,
# over so many rows and columns. `flip` transposes. Each row must be contiguous.
matmul = statement(_matmul)
# `nanoseconds()`: the monotonic clock.
nanoseconds = expression(_clock, lambda: types.int64)


def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    pointer = builder.inttoptr(values[0], values[1].type.as_pointer())
    builder.store(values[1], pointer, align=1)


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = context.get_value_type(signature.return_type).as_pointer()
    return builder.load(builder.inttoptr(values[0], pointer), align=1)


# `store(address, value)` writes any value as kernels hold it. That is no copy of an array's items.
store = statement(_store)
# `load(address, kind)` reads it back, given its numba type.
load = expression(_load, lambda _, kind: kind.instance_type)


def address_of(function: Any, signature: Any) -> int:
    """The address of a jitted function's machine code, valid while the function lives."""
    arguments = tuple(getattr(signature, "args", signature))
    if arguments not in function.overloads:
        function.compile(signature)
    compiled = function.overloads[arguments]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def caller(returned: Any) -> Any:
    """`call(address, arguments)` for kernels. An exception in the callee passes through.

    A function that is passed as an address is not compiled into the kernel, so one cached kernel
    serves all. Numba's own function arguments cost 70 µs each, under the GIL, at every call.
    Nothing checks that the callee was compiled for these arguments and this `returned` type.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, shape = context.call_conv, (returned, tuple(signature.args[1]))
        callee = builder.inttoptr(values[0], convention.get_function_type(*shape).as_pointer())
        arguments = cgutils.unpack_tuple(builder, values[1])
        for index, kind in enumerate(shape[1]):
            if isinstance(kind, types.Array) or kind == types.npy_rng:
                # Lent without their owner, they cost the callee no atomic reference counting.
                lent = cgutils.create_struct_proxy(kind)(context, builder, arguments[index])
                lent.meminfo = cgutils.get_null_value(lent.meminfo.type)
                arguments[index] = lent._getvalue()
        status, result = convention.call_function(builder, callee, *shape, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    def typed(_typing: Any, address: Any, arguments: Any) -> Any:
        return returned(types.int64, arguments), generate

    return intrinsic(typed)


# For a kernel that returns nothing.
call = caller(types.void)
