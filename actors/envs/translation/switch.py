"""Runs a batch's rollouts in its translation whenever that is ready, and proves to be the same.

The state moves between Python's objects and the translation's heap only between rollouts. Each
translated rollout starts from a checkpoint, from which Python can repeat it after a trap. Since the
two give the same steps, the time of a switch changes no result.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from ...acting.agents import Agent
from ...acting.lanes import EPISODES, ROWS
from .checking import Checkpoint, Played, Trial
from .machine.code import UntranslatableError
from .machine.linking import Compilation
from .program import Program
from .verdict import words_for

_CHECKED_SHARE = 0.02  # of the time
_AWAITED_CHARACTERS = 300_000  # of LLVM's text, which it compiles in about a third of a second
_MOST_GENERATORS = 2000  # that episodes may leave behind
_SLOW_SECONDS = 3  # for which it may be slower than Python
# Python takes a fifth of a second to read a megabyte of small objects back, so growth is limited.
_SMALL_GROWTH, _MOST_GROWTH, _FIRST_EPISODES = 2**20, 2**25, 2


class _Gain:
    """Judges whether a translation pays, from its rollouts since the state was moved to it."""

    def __init__(self, first_bytes: int) -> None:
        self._first_bytes, self._episodes, self._slow_seconds = first_bytes, 0.0, 0.0
        self._usual_growth = 0  # within each lane's first episodes

    def count(self, agent: Agent, seconds: float, python_step: float, size: int) -> None:
        """Take in a rollout, and the bytes that it began with. Raises if Python would do better."""
        counts, growth = agent.rollout.counts, size - self._first_bytes
        is_slow = seconds > python_step * counts[ROWS]
        self._slow_seconds = self._slow_seconds + min(seconds, 1) if is_slow else 0.0
        if self._episodes < _FIRST_EPISODES:
            self._usual_growth = max(self._usual_growth, growth)
        self._episodes += counts[EPISODES] / len(agent.lanes.live)
        if growth > min(2 * self._usual_growth + _SMALL_GROWTH, _MOST_GROWTH):
            remedy = "Clear any history in reset, or keep it in a deque with a maxlen"
            raise UntranslatableError("its state keeps growing", remedy)
        if self._slow_seconds > _SLOW_SECONDS:
            raise UntranslatableError("its translation is slower than Python")


class Switch:
    """Decides who plays each rollout. A batch calls `run` for its steps while this `is_on`.

    name:       the environment's, for messages
    is_awaited: wait for the compiler if it will be quick, where otherwise Python plays meanwhile
    """

    def __init__(self, program: Program, name: str, is_awaited: bool) -> None:
        self._program, self._name, self._is_awaited = program, name, is_awaited
        self.is_on = False  # the heap has the state, and Python's objects are out of date
        self.notice: str | None = None  # why it has been given up
        self._text, self._linked_text = "", ""
        self._compilation: Compilation | None = None
        # In seconds: what Python must play before another switch pays, and the translation before
        # another check does.
        self._until_switch = self._until_check = self._python_step = 0.0
        with self._giving_up():
            program.translate()
            self._compile_if_new()

    @property
    def is_compiling(self) -> bool:
        """Whether the machine code has yet to be taken into use."""
        return not self.notice and self._linked_text != self._text

    def unroll(
        self,
        play: Callable[[], None],
        trial: Callable[[], Trial],
        agents: Sequence[Agent],
        outputs: Sequence[Any] = (),
    ) -> None:
        """Fill the agents' rollouts by `play`. `outputs` are any further arrays that it writes."""
        if not (self.is_on or self.notice) and self._until_switch <= 0:
            with self._giving_up():
                self._switch_on()
        began = time.perf_counter()
        if not self.is_on:
            play()
            self._until_switch -= time.perf_counter() - began
            return
        checkpoint = Checkpoint(self._program, agents, outputs)
        try:
            if self._until_check <= 0:
                checkpoint.check(trial(), self._in_python)
                self._until_check = (time.perf_counter() - began) / _CHECKED_SHARE
                began = time.perf_counter()
            play()
        except Exception as error:
            checkpoint.go_back()
            self.leave()
            play()  # first, since Python may have an error of its own to raise
            self._give_up(error)
        else:
            self._count(agents[0], time.perf_counter() - began)

    def run(self, count: int) -> None:
        """Call the translated function."""
        memory = self._program.memory
        if trap := self._program.run(memory.address, count):
            raise self._program.trap(trap)
        memory.tidy()

    def show(self, left_out: Collection[int]) -> None:
        """Bring Python's objects up to date for a look, except for those with these ids."""
        if self.is_on:
            self._program.memory.restore(left_out)

    def leave(self) -> None:
        """Hand the state to Python's objects, for code that may then change anything."""
        self.show(())
        self.is_on = False

    def close(self) -> None:
        """End the compiler, if it is still at work."""
        if self._compilation:
            self._compilation.close()

    def _in_python(self, trial: Trial) -> Played:
        """Play a trial on Python's objects, and time it."""
        self.is_on, began = False, time.perf_counter()
        try:
            played = trial.play()
        finally:
            self.is_on = True
        self._python_step = (time.perf_counter() - began) / max(played.steps, 1)
        return played

    def _count(self, agent: Agent, seconds: float) -> None:
        self._until_check -= seconds
        size = self._program.memory.saved_bytes
        with self._giving_up():
            self._gain.count(agent, seconds, self._python_step, size)
        if self.notice or len(self._program.world.image.origins) > self._most_origins:
            self.leave()  # which lets go of the generators that episodes have left behind
            self._until_switch = 0

    def _compile_if_new(self) -> None:
        if self._program.text != self._text:
            self.close()
            self._text, self._compilation = self._program.text, Compilation(self._program.text)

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
        if self._linked_text != self._text:
            self._program.link(self._compilation.result())
            self._linked_text, self._until_check = self._text, 0.0
        self._program.load(image)
        self._most_origins = 2 * len(image.origins) + _MOST_GENERATORS
        self._gain, self.is_on = _Gain(len(image.region.data)), True

    @contextlib.contextmanager
    def _giving_up(self) -> Iterator[None]:
        """If what is done in here fails, Python goes on for good."""
        try:
            yield
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.notice = f"{self._name} goes on in Python, because {words_for(error)}."
