"""Turns written functions into machine code, with numba's LLVM, and keeps that between runs."""

import ctypes
import hashlib
from collections.abc import Callable, Mapping, Sequence

from llvmlite import binding

from .....kernels.caching.cache import load_bytes, save_bytes
from .....kernels.simd import CPU_FEATURES
from .code import code
from .heap import HEAP_BYTES, START, TOP

Function = Callable[[int, int], int]  # of the table's address and a number; gives 0, or a trap
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def function_text(name: str) -> str:
    """End the present function, and give its text. Its second argument is `%count`."""
    code.lines += [
        "%end = load i64, ptr %top",
        "store i64 %end, ptr %top.home",
        "ret i64 0",
    ]
    lines = [
        f"define i64 @{name}(i64 %table, i64 %count) nounwind {{",
        *code.stack,
        "%top = alloca i64",
        "%home = inttoptr i64 %table to ptr",
        f"%top.home = getelementptr i64, ptr %home, i64 {TOP}",
        f"%start.home = getelementptr i64, ptr %home, i64 {START}",
        "%begin = load i64, ptr %top.home",
        "store i64 %begin, ptr %top",
        "%start = load i64, ptr %start.home",
        f"%limit = add i64 %start, {HEAP_BYTES}",
        f"br label %{code.blocks[0].name}",
    ]
    for block in code.blocks:
        lines += f"{block.name}:", *block.lines
    lines += (f"trap{number}: ret i64 {number}" for number in code.traps.values())
    return "\n".join([*lines, "}"])


def module_text(functions: Sequence[str], declarations: Mapping[str, str]) -> str:
    """The text of a module. Its first note says that traps are rare."""
    rarely = '!0 = !{!"branch_weights", i32 2000, i32 1}'
    return "\n".join([*functions, *declarations.values(), rarely])


def _target() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=CPU_FEATURES, opt=1, jit=True
    )


def _key(text: str) -> str:
    """The name of a module in the cache. Any edit that matters changes the text, and so this."""
    return hashlib.sha256(text.encode()).hexdigest()


def cached_object(text: str) -> bytes | None:
    """A module's machine code, if it has been compiled before."""
    return load_bytes(_key(text))


def compiled_object(text: str) -> bytes:
    """Compile a module, and keep it in the cache. This releases the GIL."""
    target, module = _target(), binding.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    builder = binding.create_pass_builder(target, binding.PipelineTuningOptions(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    machine_code: bytes = target.emit_object(module)
    save_bytes(_key(text), machine_code)
    return machine_code


class Library:
    """Machine code in this process."""

    def __init__(self, machine_code: bytes, symbols: Mapping[str, int]) -> None:
        for name, address in symbols.items():
            binding.add_symbol(name, address)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()

    def function(self, name: str) -> Function:
        """One of its functions, which is valid while the library lives."""
        return _SIGNATURE(self._engine.get_function_address(name))
