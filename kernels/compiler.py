"""Numba's compiler, without the work that kernels do not need. A first run is mostly compiling."""

import functools
import operator
import types
from collections.abc import Hashable
from typing import Any

import numba
from llvmlite import binding
from numba.core import config, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.registry import cpu_target
from numba.core.typed_passes import IRLegalization, NativeLowering, NopythonRewrites
from numba.core.typing import Context
from numba.core.untyped_passes import InlineClosureLikes, InlineInlinables
from numba.cpython.builtins import do_minmax

from .intrinsics import blas_imported, expression
from .lowering import ShortLower

_NEEDLESS = InlineClosureLikes, NopythonRewrites


class _Optimised(JITCodeLibrary):  # type: ignore[misc]
    """Code that gets one run of LLVM's optimiser. Numba's other two only prune reference counts."""

    def add_ir_module(self, module: Any) -> None:
        # The entry from Python is long, and spends its time in the functions that it calls.
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # Or the linker could put another library's function of the same name in their place.
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = binding.Linkage.internal
        tuning = binding.PipelineTuningOptions(speed_level=config.OPT)
        tuning.loop_vectorization = config.LOOP_VECTORIZE
        tuning.slp_vectorization = config.SLP_VECTORIZE
        tuning.loop_unrolling = False  # the loops that gain by it are written out in simd.py
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def serialize_using_object_code(self) -> Any:
        """The machine code and its names. Numba would add all of the IR, for callers to inline."""
        module = self._final_module
        names = "".join(
            f'@"{value.name}" = global i8 0\n'
            for value in (*module.functions, *module.global_variables)
            if not value.is_declaration and value.name.startswith("_ZN")
        )
        data = self._get_compiled_object(), binding.parse_assembly(names).as_bitcode()
        return self.name, "object", data


class _Unoptimised(_Optimised):
    """Code that is only ever inlined. Numba would optimise it and make machine code of it all the
    same, and again at each level of calls.
    """

    codegen = types.SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        # Numba would do this to a copy.
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.external and not function.is_declaration:
                function.linkage = binding.Linkage.linkonce_odr

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "yimpala_lowering", ShortLower


def _extreme(beats: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return do_minmax(context, builder, signature.args, values, beats)

    return expression(generate, lambda *kinds: cpu_target.typing_context.unify_types(*kinds))


# Numba would compile a function for each of these, and again for each type of argument.
_BUILTINS = {
    (min, 2): _extreme(operator.lt),
    (max, 2): _extreme(operator.gt),
    (int, 1): expression(
        lambda context, builder, call, x: context.cast(builder, *x, *call.args, call.return_type),
        lambda kind: kind if isinstance(kind, numba.types.Integer) else numba.types.intp,
    ),
}


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceBuiltins(FunctionPass):  # type: ignore[misc]
    _name = "yimpala_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                found = guard(get_definition, state.func_ir, call.func)
                if isinstance(found, ir.Global) and isinstance(found.value, Hashable):
                    found.value = _BUILTINS.get((found.value, len(call.args)), found.value)
        return True


class _Operator(numba.types.Function):  # type: ignore[misc]
    """An operator that remembers its signatures. Numba tries dozens of templates at each use."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._known: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if (signature := self._known.get(key := tuple(args))) is None:
            signature = super().get_call_type(context, args, kws)
            # An overload has a key of its own, which depends on the caller's options.
            if self.get_impl_key(signature) is self.typing_key:
                self._known[key] = signature
        return signature


_operator = functools.cache(_Operator)


class _Typing(Context):  # type: ignore[misc]
    """Numba's own typing context, except for its operators."""

    def __init__(self, original: Any) -> None:
        self.__dict__ = vars(original)

    def _lookup_global(self, value: Any) -> Any:
        found = super()._lookup_global(value)
        is_operator = found and getattr(value, "__module__", None) == "_operator"
        return _operator(found.templates) if is_operator else found


@functools.cache
def typing_context() -> _Typing:
    """Load the rest of numba, which would import all of `scipy.linalg` only to see if it exists."""
    with blas_imported():
        cpu_target.target_context.refresh()
    return _Typing(cpu_target.typing_context)


class KernelCompiler(Compiler):  # type: ignore[misc]
    """Numba's compiler, with the parts above and without passes that our kernels never need."""

    def __init__(self, _typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing_context(), target, None, *rest)
        self.state.targetctx.typing_context = self.state.typingctx  # in a copy of `target`
        kind = _Unoptimised if self.state.flags.forceinline else _Optimised
        self.state.library = kind(target.codegen(), "kernel")
        self.state.library.enable_object_caching()

    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        if not self.state.flags.boundscheck:  # ours, which have no closures or array expressions
            # Without reference counts, nothing need be done where a variable's life ends.
            needless = _NEEDLESS if self.state.flags.nrt else (*_NEEDLESS, IRLegalization)
            pipeline.passes = [
                (_Lowering if step is NativeLowering else step, purpose)
                for step, purpose in pipeline.passes
                if step not in needless
            ]
            pipeline.add_pass_after(_ReplaceBuiltins, InlineInlinables)
            pipeline.finalize()
        return [pipeline]
