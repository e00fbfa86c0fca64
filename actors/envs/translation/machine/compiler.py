"""Compiles LLVM's text, with numba's LLVM. As a script, from standard input to standard output.

It imports nothing else, so that a process for it starts at once.
"""

import os
import sys

from llvmlite import binding

_NICENESS = 5  # it gives way to the training that goes on meanwhile


def target_with(features: str) -> binding.TargetMachine:
    """This processor, with the features that numba is told to use."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=features, opt=1, jit=True
    )


def machine_code_of(text: str, features: str) -> bytes:
    """A module's machine code."""
    target, module = target_with(features), binding.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    tuning = binding.PipelineTuningOptions(speed_level=1)
    tuning.loop_unrolling = False  # which can take four fifths of the time, and gains little
    builder = binding.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)
    return bytes(target.emit_object(module))


if __name__ == "__main__":
    os.nice(_NICENESS)
    sys.stdout.buffer.write(machine_code_of(sys.stdin.buffer.read().decode(), sys.argv[1]))
