"""Runs a batch's rollouts in its translation whenever that is ready, and proves to be the same.

The state moves between Python's objects and the translation's heap only between rollouts. A
translated rollout starts from a checkpoint, from which Python can play it again: to check it, or
because it has met a trap. Both give the same steps, so the time of a switch changes no result.
"""

import contextlib
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from ....kernels.global_generators import entropy_from
from ...acting.agents import Agent
from ...acting.lanes import EPISODES
from .machine.code import UntranslatableError
from .machine.linking import cached_object, compiled_object
from .program import Program
from .state.image import Image
from .verdict import words_for

_CHECKED_SHARE = 0.02  # of the time
# It is given up if it is this much slower than Python, between each of so many checks in a row.
_SLOWER, _SLOW_CHECKS = 1.5, 3
_AWAITED_CHARACTERS = 300_000  # of LLVM's text, which it compiles in about a third of a second
_MOST_GENERATORS = 2000


def _compile(text: str) -> "Future[bytes]":
    """A text's machine code: from the cache, or else from a thread that no exit waits for."""
    result: Future[bytes] = Future()

    def work() -> None:
        try:
            result.set_result(compiled_object(text))
        except Exception as error:
            result.set_exception(error)

    if cached := cached_object(text):
        result.set_result(cached)
    else:
        threading.Thread(target=work, daemon=True).start()
    return result


def _state_of(agent: Agent) -> list[Any]:
    """The arrays from which an agent's rollout goes on."""
    rollout = agent.rollout
    return [*agent.lanes, *agent.lane_states, agent.sampler.stream, rollout.lengths, rollout.counts]


def _results_of(agent: Agent) -> list[Any]:
    """Copies of all that a rollout has recorded, without its times."""
    rollout, columns = agent.rollout, (array for _, _, array in agent.buffer.steps.columns())
    episodes = rollout.episodes[: rollout.counts[EPISODES]]
    return [
        np.copy(x) for x in (*columns, *agent.lanes, rollout.lengths, rollout.running, episodes)
    ]


class Switch:
    """Decides for each rollout who plays it. A batch calls `run` for its steps while `is_on`.

    name:       the environment's, for messages
    is_awaited: wait for the compiler if it will be quick, where otherwise Python would play meanwhile
    """

    def __init__(self, program: Program, name: str, is_awaited: bool) -> None:
        self._program, self._name, self._is_awaited = program, name, is_awaited
        self.is_on = False  # the heap has the state, and Python's objects are out of date
        self.is_working = False  # it has been checked, and has not been given up
        self.notice: str | None = None  # why it has been given up
        self._text, self._machine_code = "", Future[bytes]()
        self._is_linked = self._has_checked_an_end = False
        # In seconds: what Python must play before another switch pays, and the translation before
        # another check does.
        self._until_switch = self._until_check = 0.0
        self._recent_seconds, self._recent_rollouts, self._slow_checks = 0.0, 0, 0
        self._guarded(program.translate)
        self._guarded(self._compile_if_new)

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
        self._program.memory.forget_tables()

    def unroll(
        self, play: Callable[[], bool], agents: Sequence[Agent], outputs: Sequence[Any] = ()
    ) -> None:
        """Fill the agents' rollouts by `play`, which says whether an episode has ended in them.

        `outputs` are any further arrays that it writes.
        """
        began = time.perf_counter()
        if not (self.is_on or self.notice) and self._until_switch <= 0:
            self._guarded(self._switch_on)
        if not self.is_on:
            playing = time.perf_counter()
            play()
            self._until_switch -= time.perf_counter() - playing
            return
        arrays = [*outputs, *(array for agent in agents for array in _state_of(agent))]
        copies = [array.copy() for array in arrays]
        memory, began = self._program.memory, time.perf_counter()
        memory.save()
        entropy = os.urandom(16) if self._program.world.seeds_generators else None

        def play_alike() -> bool:
            """Play, so that a generator that is seeded with None gets the same seed each time."""
            with entropy_from(random.Random(entropy)) if entropy else contextlib.nullcontext():
                return play()

        def play_in_python() -> float:
            memory.go_back()
            memory.restore()
            for array, saved in zip(arrays, copies, strict=True):
                array[...] = saved
            self.is_on, start = False, time.perf_counter()
            play_alike()
            return time.perf_counter() - start

        try:
            has_end = play_alike()
        except UntranslatableError as trap:
            reason = words_for(trap)
        else:
            self._recent_seconds += (seconds := time.perf_counter() - began)
            self._recent_rollouts += 1
            self._until_check -= seconds
            if self._until_check <= 0 or (has_end and not self._has_checked_an_end):
                self._has_checked_an_end |= has_end
                self._check(play_in_python, agents, outputs)
            elif len(self._program.world.image.origins) > self._most_origins:
                self.leave()  # which lets go of the generators that episodes have left behind
                self._until_switch = 0
            return
        self._give_up(reason)
        play_in_python()

    def _check(self, replay: Callable[[], float], agents: Sequence[Agent], outputs: Any) -> None:
        """Play the last rollout again in Python, and compare all that it has changed."""

        def results() -> list[Any]:
            return [*map(np.copy, outputs), *(x for agent in agents for x in _results_of(agent))]

        began, ours = time.perf_counter(), results()
        self._program.memory.restore()
        our_state = self._guarded(self._program.memory.image)
        python_seconds, theirs = replay(), results()
        if not (our_state and (state := self._guarded(self._program.memory.image))):
            return
        are_comparable = our_state.fits and state.fits
        pairs = zip(ours, theirs, strict=True)
        if not all(np.array_equal(a, b, equal_nan=a.dtype.kind == "f") for a, b in pairs):
            return self._give_up("its translation gave other steps than Python does")
        if are_comparable and our_state.trace != state.trace:
            return self._give_up("its translation left another state than Python does")
        is_slow = self._recent_seconds > _SLOWER * python_seconds * self._recent_rollouts
        self._slow_checks = (self._slow_checks + 1) * is_slow
        self._recent_seconds, self._recent_rollouts, self.is_working = 0.0, 0, True
        if self._slow_checks == _SLOW_CHECKS:
            return self._give_up("its translation is slower than Python")
        if are_comparable:
            self._load(state)
        else:  # the kinds have widened
            self._guarded(self._program.translate)
            self._program.memory.forget_tables()
        self._until_check = (time.perf_counter() - began) / _CHECKED_SHARE

    def _compile_if_new(self) -> None:
        if self._program.text != self._text:
            self._text, self._machine_code = self._program.text, _compile(self._program.text)
            self._is_linked, self._has_checked_an_end, self._until_check = False, False, 0.0

    def _switch_on(self) -> None:
        """Move the state to the heap, if there is machine code that fits it."""
        self._compile_if_new()
        is_awaited = self._is_awaited and len(self._text) < _AWAITED_CHARACTERS
        if not (is_awaited or self._machine_code.done()):
            return
        began, image = time.perf_counter(), self._program.image()
        if self._program.text != self._text:
            return self._switch_on()
        self._until_switch = 2 * (time.perf_counter() - began)  # there, and back
        if not self._is_linked:
            self._program.link(self._machine_code.result())
            self._is_linked = True
        self._load(image)

    def _load(self, image: Image) -> None:
        self._program.load(image)
        self.is_on, self._most_origins = True, 2 * len(image.origins) + _MOST_GENERATORS

    def _guarded(self, action: Callable[[], Any]) -> Any:
        """The result of a part of translating. If that is refused, Python goes on for good."""
        try:
            return None if self.notice else action()
        except Exception as error:
            return self._give_up(words_for(error))

    def _give_up(self, reason: str) -> None:
        self.notice = f"{self._name} goes on in Python, because {reason}."
        self.is_working = False
