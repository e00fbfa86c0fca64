"""Runs a batch's rollouts in its translation whenever that is ready, and proves to be the same.

The state moves between Python's objects and the translation's heap only between rollouts. Each
translated rollout starts from a checkpoint. From there both versions can play a trial, to be
compared, and Python can repeat a rollout that has met a trap. Since the two give the same steps,
the time of a switch changes no result.
"""

import contextlib
import os
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....kernels.global_generators import entropy_from
from ...acting.agents import Agent
from ...acting.lanes import ROWS
from .machine.code import UntranslatableError
from .machine.linking import Compilation
from .program import Program
from .verdict import words_for

_CHECKED_SHARE = 0.02  # of the time
# It is given up if it is slower than Python for so many seconds in a row, as under a large state.
_SLOW_SECONDS = 3
_AWAITED_CHARACTERS = 300_000  # of LLVM's text, which it compiles in about a third of a second
_MOST_GENERATORS = 2000  # that episodes may leave behind


class Trial(NamedTuple):
    """Some steps that were played only to be compared."""

    steps: int
    results: Sequence[Any]  # arrays


class _Checkpoint:
    """All that a rollout goes on from: the heap, the generators and the agents' arrays."""

    def __init__(self, program: Program, agents: Sequence[Agent], outputs: Sequence[Any]) -> None:
        self._memory, self._arrays = program.memory, list(outputs)
        for agent in agents:
            self._arrays += *agent.lanes, *agent.lane_states, agent.sampler.stream
            self._arrays += agent.rollout.lengths, agent.rollout.counts
        self._copies = [array.copy() for array in self._arrays]
        self._entropy = os.urandom(16) if program.world.seeds_generators else None
        self._memory.save()

    def go_back(self) -> None:
        self._memory.go_back()
        for array, saved in zip(self._arrays, self._copies, strict=True):
            array[...] = saved

    def same_entropy(self) -> contextlib.AbstractContextManager[None]:
        """Within this, generators that are seeded with None get the same seeds each time."""
        if self._entropy:
            return entropy_from(random.Random(self._entropy))
        return contextlib.nullcontext()


class Switch:
    """Decides who plays each rollout. A batch calls `run` for its steps while this `is_on`.

    name:       the environment's, for messages
    is_awaited: wait for the compiler if it will be quick, where otherwise Python plays meanwhile
    """

    def __init__(self, program: Program, name: str, is_awaited: bool) -> None:
        self._program, self._name, self._is_awaited = program, name, is_awaited
        self.is_on = False  # the heap has the state, and Python's objects are out of date
        self.is_working = False  # it has been checked, and has not been given up
        self.notice: str | None = None  # why it has been given up
        self._text, self._is_linked, self._most_origins = "", False, 0
        self._compilation: Compilation | None = None
        # In seconds: what Python must play before another switch pays, and the translation before
        # another check does.
        self._until_switch = self._until_check = 0.0
        self._python_step_seconds = self._slow_seconds = 0.0
        self._guarded(program.translate)
        self._guarded(self._compile_if_new)

    def unroll(
        self,
        play: Callable[[], None],
        trial: Callable[[], Trial],
        agents: Sequence[Agent],
        outputs: Sequence[Any] = (),
    ) -> None:
        """Fill the agents' rollouts by `play`. `outputs` are any further arrays that it writes."""
        if not self.is_on and self._until_switch <= 0:
            self._guarded(self._switch_on)
        began, reason = time.perf_counter(), None
        if self.is_on:
            checkpoint = _Checkpoint(self._program, agents, outputs)
            try:
                if self._until_check <= 0:
                    self._check(trial, checkpoint)
                    began = time.perf_counter()
                play()
                return self._count(time.perf_counter() - began, agents)
            except UntranslatableError as error:
                reason = words_for(error)
            checkpoint.go_back()
            self.is_on = True
            self.leave()
        play()
        self._until_switch -= time.perf_counter() - began
        if reason:  # only now, since Python may have had an error of its own to raise
            self._give_up(reason)

    def run(self, count: int) -> None:
        """Call the translated function."""
        program = self._program
        if trap := program.run(program.memory.address, count):
            raise program.trap(trap)
        program.memory.tidy()

    def leave(self) -> None:
        """Bring Python's objects up to date, for code that may then change anything."""
        if self.is_on:
            self._program.memory.restore()
        self.is_on = False

    def close(self) -> None:
        """End the compiler, if it is still at work."""
        if self._compilation:
            self._compilation.close()

    def _count(self, seconds: float, agents: Sequence[Agent]) -> None:
        is_slow = seconds > self._python_step_seconds * agents[0].rollout.counts[ROWS]
        self._slow_seconds = self._slow_seconds + min(seconds, 1) if is_slow else 0.0
        self._until_check -= seconds
        if self._slow_seconds > _SLOW_SECONDS:
            self.leave()
            self._give_up("its translation is slower than Python")
        elif len(self._program.world.image.origins) > self._most_origins:
            self.leave()  # which lets go of them
            self._until_switch = 0

    def _check(self, trial: Callable[[], Trial], checkpoint: _Checkpoint) -> None:
        """Play a trial both ways, and raise if anything that it changes differs."""
        memory, began = self._program.memory, time.perf_counter()
        with checkpoint.same_entropy():
            ours = trial()
        memory.restore()
        our_state = memory.trace()
        checkpoint.go_back()
        memory.restore()
        self.is_on, playing = False, time.perf_counter()
        with checkpoint.same_entropy():
            theirs = trial()
        python_seconds, their_state = time.perf_counter() - playing, memory.trace()
        pairs = zip(ours.results, theirs.results, strict=False)
        if not all(np.array_equal(a, b, equal_nan=a.dtype.kind == "f") for a, b in pairs):
            raise UntranslatableError("its translation gave other steps than Python does")
        if our_state and their_state and our_state != their_state:
            raise UntranslatableError("its translation left another state than Python does")
        self._python_step_seconds = python_seconds / max(theirs.steps, 1)
        checkpoint.go_back()
        self.is_on = self.is_working = True
        self._until_check = (time.perf_counter() - began) / _CHECKED_SHARE

    def _compile_if_new(self) -> None:
        if self._program.text != self._text:
            self.close()
            self._text, self._compilation = self._program.text, Compilation(self._program.text)
            self._is_linked, self._until_check = False, 0.0

    def _switch_on(self) -> None:
        """Move the state to the heap, if there is machine code that fits it."""
        assert self._compilation
        is_awaited = self._is_awaited and len(self._text) < _AWAITED_CHARACTERS
        if not (is_awaited or self._compilation.is_done()):
            return
        began = time.perf_counter()
        self._program.memory.forget_tables()  # Python may have changed them
        image = self._program.image()
        if self._program.text != self._text:
            self._compile_if_new()
            return self._switch_on()
        self._until_switch = 2 * (time.perf_counter() - began)  # there, and back
        if not self._is_linked:
            self._program.link(self._compilation.result())
        self._program.load(image)
        self._most_origins = 2 * len(image.origins) + _MOST_GENERATORS
        self.is_on = self._is_linked = True

    def _guarded(self, action: Callable[[], None]) -> None:
        """Do a part of translating. If that fails, Python goes on for good."""
        try:
            if not self.notice:
                action()
        except Exception as error:
            self._give_up(words_for(error))

    def _give_up(self, reason: str) -> None:
        self.notice = f"{self._name} goes on in Python, because {reason}."
        self.is_working = False
