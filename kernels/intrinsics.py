"""What kernels need and numba lacks: BLAS on views, a clock, and calls by address."""

import time
from typing import TYPE_CHECKING, Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from ..core.arrays import Floats

# Linked by name when a kernel loads. An address in the code would keep it out of the cache.
binding.add_symbol(
    "yimpala_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm")
)

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _call(builder: Any, name: str, pointers: list[Any], *values: Any) -> None:
    arguments = [*values, *(builder.bitcast(p, cgutils.voidptr_t) for p in pointers)]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _matmul(_typing: Any, a: Any, flip_a: Any, b: Any, flip_b: Any, out: Any, add: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def ref(value: Any) -> Any:
            return cgutils.alloca_once_value(builder, value)

        def matrix(index: int) -> tuple[Any, ...]:
            array = context.make_array(signature.args[index])(context, builder, values[index])
            rows, columns = cgutils.unpack_tuple(builder, array.shape)
            stride = builder.sdiv(builder.extract_value(array.strides, 0), _LONG(4))
            return array.data, *(ref(builder.trunc(n, _INT)) for n in (rows, columns, stride))

        def letter(flip: Any) -> Any:
            return ref(builder.select(flip, _BYTE(ord("T")), _BYTE(ord("N"))))

        a_data, a_rows, a_columns, a_stride = matrix(0)
        b_data, _, _, b_stride = matrix(2)
        out_data, rows, columns, out_stride = matrix(4)
        inner = builder.select(values[1], a_rows, a_columns)
        one, keep = ref(ir.FloatType()(1)), ref(builder.uitofp(values[5], ir.FloatType()))
        # BLAS is column-major, so it computes the transpose: b' a'.
        shape = [letter(values[3]), letter(values[1]), columns, rows, inner]
        operands = [one, b_data, b_stride, a_data, a_stride, keep, out_data, out_stride]
        _call(builder, "yimpala_sgemm", shape + operands)

    return types.void(a, types.boolean, b, types.boolean, out, types.boolean), generate


def _clock(_typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        timespec = cgutils.alloca_once(builder, ir.ArrayType(_LONG, 2))
        _call(builder, "clock_gettime", [timespec], _INT(time.CLOCK_MONOTONIC))
        seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(timespec), 2)
        return builder.add(builder.mul(seconds, _LONG(10**9)), nanoseconds)

    return types.int64(), generate


def address_of(function: Any, signature: Any) -> int:
    """Where a jitted function's machine code is. It stays there while the function lives."""
    compiled = function.get_compile_result(signature)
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

    def call(_typing: Any, address: Any, arguments: Any) -> Any:
        return returned(types.int64, arguments), generate

    return intrinsic(call)


if TYPE_CHECKING:

    def matmul(a: Floats, flip_a: bool, b: Floats, flip_b: bool, out: Floats, add: bool) -> None:
        """out = a @ b, or out += a @ b. `flip` transposes. Each row must be contiguous."""

    def nanoseconds() -> int:
        """The monotonic clock."""

else:
    matmul, nanoseconds = intrinsic(_matmul), intrinsic(_clock)
