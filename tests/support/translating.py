"""Runs a function both as Python and as its translation, from the same state."""

import types

from yimpala.actors.envs.translation.machine.linking import compiled_object
from yimpala.actors.envs.translation.program import Program
from yimpala.actors.envs.translation.state.world import World


def translated(function, subject, packages=()):
    """`function(subject, count)`, ready to run on the subject's present state."""
    program = Program(function, subject, World(packages))
    program.translate()
    image = program.image()
    program.link(compiled_object(program.text))
    program.load(image)
    return program


def both_ways(function, subject=None, counts=(1,), packages=()):
    """The states after `function(subject, count)` for each count: translated, and then in Python.

    Each is a list of all that the function can change, with every number's class and bits. The
    subject is left as Python leaves it. A trap is raised as an `UntranslatableError`.
    """
    subject = types.SimpleNamespace() if subject is None else subject
    program = translated(function, subject, packages)
    memory = program.memory
    memory.save()
    for count in counts:
        if trap := program.run(memory.address, count):
            raise program.trap(trap)
        memory.tidy()
    memory.restore()
    ours = memory.image()
    memory.go_back()
    memory.restore()
    for count in counts:
        function(subject, count)
    theirs = memory.image()
    return (ours.fits, ours.trace), (theirs.fits, theirs.trace)
