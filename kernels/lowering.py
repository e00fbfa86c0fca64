"""Shorter LLVM code for what kernels do most. Compiling takes time in proportion to its length.

Numba copies each array, range and tuple to memory wherever it is used, and LLVM then takes the
copies apart again. The code here means the same as numba's, and has no such copies.
"""

import collections
import functools
from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs, must_use_alloca
from numba.core.boxing import unbox_tuple
from numba.core.cgutils import gep_inbounds
from numba.core.datamodel import models
from numba.core.ir_utils import get_definition, guard
from numba.core.lowering import Lower
from numba.extending import NativeValue, register_model, unbox
from numba.np.arrayobj import load_item, store_item

_PACKAGE = __name__.partition(".")[0]


class ShortLower(Lower):  # type: ignore[misc]
    """Writes the LLVM code of a kernel."""

    def _find_singly_assigned_variable(self) -> None:
        """Keep a variable that is set only once out of memory, even if it outlives its block."""
        super()._find_singly_assigned_variable()
        if self.context.enable_nrt:  # there, the memory also says whether a reference is held
            return
        homes = collections.defaultdict(list)
        for label, block in self.blocks.items():
            for statement in block.find_insts(ir.Assign):
                homes[statement.target.name].append(label)
        names = {name for name, labels in homes.items() if len(labels) == 1}
        dominators = compute_cfg_from_blocks(self.blocks).dominators()
        for label, used in compute_use_defs(self.blocks).usemap.items():
            # Blocks are lowered in the order of their labels.
            earlier = {other for other in dominators[label] if other < label}
            names -= {name for name in used & names if homes[name][0] not in earlier}
        self._singly_assigned_vars |= names - must_use_alloca(self.blocks)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        kind = self.typeof(value.name)
        if (pointer := self._item_pointer(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        item = load_item(self.context, self.builder, kind, pointer)
        return self.context.cast(self.builder, item, kind.dtype, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        if (pointer := self._item_pointer(target, index)) is None:
            super().lower_setitem(target, index, value, signature)
            return
        kind = self.typeof(target.name)
        store_item(self.context, self.builder, kind, self._cast_var(value, kind.dtype), pointer)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op != "getiter" or not self._counts_by_one(expr.value):
            return super().lower_expr(resty, expr)
        start, stop, step = cgutils.unpack_tuple(self.builder, self.loadvar(expr.value.name), 3)
        first, count = (
            cgutils.alloca_once_value(self.builder, value)
            for value in (start, self.builder.sub(stop, start))  # a loop runs while it is positive
        )
        return cgutils.make_anonymous_struct(self.builder, [first, stop, step, count])

    def _counts_by_one(self, variable: Any) -> bool:
        """Whether a variable is a `range` that was given no step."""
        if self.typeof(variable.name) != types.range_state64_type:
            return False
        call = guard(get_definition, self.func_ir, variable)
        is_call = isinstance(call, ir.Expr) and call.op == "call" and not call.vararg
        return is_call and self.typeof(call.func.name).typing_key is range and len(call.args) < 3

    def _item_pointer(self, array: Any, index: Any) -> Any:
        """A pointer to `array[index]`, or None unless that is one number."""
        context, builder = self.context, self.builder
        kind, given = self.typeof(array.name), self.typeof(index.name)
        kinds = list(given) if isinstance(given, types.BaseTuple) else [given]
        if context.enable_boundscheck or not (
            type(kind) is types.Array
            and isinstance(kind.dtype, types.Number)
            and len(kinds) == kind.ndim
            and all(isinstance(own, types.Integer) and own.signed for own in kinds)
        ):
            return None
        value, model = self.loadvar(index.name), context.data_model_manager[kind]
        values = [value] if kinds == [given] else cgutils.unpack_tuple(builder, value, kind.ndim)
        indices = [context.cast(builder, *x, types.intp) for x in zip(values, kinds, strict=True)]
        whole = self.loadvar(array.name)

        def field(name: str, *place: int) -> Any:
            return builder.extract_value(whole, [model.get_field_position(name), *place])

        shape = [field("shape", axis) for axis in range(kind.ndim)]
        strides = [field("strides", axis) for axis in range(kind.ndim) if kind.layout == "A"]
        return cgutils.get_item_pointer2(
            context, builder, field("data"), shape, strides, kind.layout, indices, wraparound=True
        )


def _is_ours(kind: Any) -> bool:
    """Whether a named tuple is this package's. A user's own numba code is left as it is."""
    return bool(kind.instance_class.__module__.partition(".")[0] == _PACKAGE)


@unbox(types.NamedTuple)  # type: ignore[untyped-decorator]
def _unbox_in_place(kind: Any, given: Any, c: Any) -> Any:
    """Read a named tuple from Python straight into its memory."""
    if c.context.enable_nrt or not _is_ours(kind):
        return unbox_tuple(kind, given, c)
    builder, errors, cleanups = c.builder, list[Any](), list[Any]()

    def fill(kind: Any, given: Any, place: Any) -> None:
        if isinstance(kind, types.BaseTuple):
            count = c.pyapi.tuple_size(given)
            errors.append(builder.icmp_signed("!=", count, count.type(len(kind))))
            for i, own in enumerate(kind):
                fill(own, c.pyapi.tuple_getitem(given, i), gep_inbounds(builder, place, 0, i))
        elif type(kind) is types.Array and isinstance(kind.dtype, types.Number):
            status = c.pyapi.numba_array_adaptor(given, builder.bitcast(place, c.pyapi.voidptr))
            field = c.context.data_model_manager[kind].get_field_position("itemsize")
            size = builder.load(gep_inbounds(builder, place, 0, field))
            errors.append(cgutils.is_not_null(builder, status))
            errors.append(builder.icmp_signed("!=", size, size.type(kind.dtype.bitwidth // 8)))
        else:
            native = c.unbox(kind, given)
            builder.store(native.value, place)
            errors.append(native.is_error)
            cleanups.extend(filter(None, [native.cleanup]))

    fill(kind, given, memory := cgutils.alloca_once(builder, c.context.get_value_type(kind)))
    with cgutils.if_unlikely(builder, has_failed := functools.reduce(builder.or_, errors)):
        name = kind.instance_class.__name__
        c.pyapi.err_set_string("PyExc_TypeError", f"a field of {name} has the wrong type")
    return NativeValue(builder.load(memory), has_failed, lambda: [own() for own in cleanups])


def _pass_whole(kind: Any, model: Any) -> None:
    """Have our named tuples passed as one argument. Numba would make hundreds of a `Context`."""

    class Whole(model):  # type: ignore[misc]
        def get_argument_type(self) -> Any:
            return self.get_value_type()

        def as_argument(self, _builder: Any, value: Any) -> Any:
            return value

        from_argument = as_argument

    @register_model(kind)  # type: ignore[untyped-decorator]
    def choose(manager: Any, given: Any) -> Any:
        return (Whole if _is_ours(given) else model)(manager, given)


_pass_whole(types.NamedTuple, models.TupleModel)
_pass_whole(types.NamedUniTuple, models.UniTupleModel)
