"""Turns written functions into machine code, with numba's LLVM, and keeps that between runs."""

import contextlib
import ctypes
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence

from llvmlite import binding

from .....kernels.caching.cache import load_bytes, save_bytes
from .....kernels.simd import CPU_FEATURES
from . import compiler
from .code import UntranslatableError, code
from .functions import finished_text

Function = Callable[[int, int], int]  # of the table's address and a number; gives 0, or a trap
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def function_text(name: str) -> str:
    """End the present function. Returns its text, and that of the subroutines that it calls."""
    return "\n".join([*code.subroutines.values(), finished_text(name)])


def module_text(functions: Sequence[str], declarations: Mapping[str, str]) -> str:
    """The text of a module. Its first note says that traps are rare."""
    rarely = '!0 = !{!"branch_weights", i32 2000, i32 1}'
    return "\n".join([*functions, *declarations.values(), rarely])


def compiled_object(text: str) -> bytes:
    """Compile a module in this process."""
    return compiler.machine_code_of(text, CPU_FEATURES)


class Compilation:
    """A module's machine code: from the cache, or else from a process that is started for it.

    There the compiler can give way to training, be ended at any time, and crash without harm.
    """

    def __init__(self, text: str) -> None:
        # Any edit that matters changes the text, and so its name in the cache.
        self._key = hashlib.sha256(text.encode()).hexdigest()
        self._machine_code, self._process = load_bytes(self._key), None
        if not self._machine_code:
            self._output = tempfile.TemporaryFile()  # noqa: SIM115, as it outlives this call
            with tempfile.TemporaryFile("w+", encoding="utf-8") as source:
                source.write(text)
                source.seek(0)
                command = [sys.executable, "-P", compiler.__file__, CPU_FEATURES]
                self._process = subprocess.Popen(command, stdin=source, stdout=self._output)

    def is_done(self) -> bool:
        """Whether `result` would not wait."""
        return not self._process or self._process.poll() is not None

    def result(self) -> bytes:
        """The machine code."""
        if self._process and not self._process.wait():
            self._output.seek(0)
            self._machine_code = self._output.read()
            save_bytes(self._key, self._machine_code)
        self._end()
        if not self._machine_code:
            raise UntranslatableError("LLVM has failed to compile it")
        return self._machine_code

    def close(self) -> None:
        """Keep the machine code for a later run if it is ready, and otherwise end the compiler."""
        with contextlib.suppress(UntranslatableError):
            if self.is_done():
                self.result()
        self._end()

    def _end(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._output.close()
        self._process = None


class Library:
    """Machine code in this process."""

    def __init__(self, machine_code: bytes, symbols: Mapping[str, int]) -> None:
        for name, address in symbols.items():
            binding.add_symbol(name, address)
        self._engine = binding.create_mcjit_compiler(
            binding.parse_assembly(""), compiler.target_with(CPU_FEATURES)
        )
        self._engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()

    def function(self, name: str) -> Function:
        """One of its functions, which is valid while the library lives."""
        return _SIGNATURE(self._engine.get_function_address(name))
