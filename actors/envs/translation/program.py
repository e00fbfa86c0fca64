"""Translates one function, with all that it calls, for the live objects that it is given."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ....core.garbage import gc_paused
from . import idioms, seeding
from .machine.code import Place, Reg, UnreachableError, UntranslatableError, code, load, move_bytes
from .machine.flow import times
from .machine.heap import write_collection
from .machine.kinds import changes
from .machine.linking import Function, Library, function_text, module_text
from .machine.values import integer
from .operations.fields import lifted
from .operations.outside import RUNNING
from .state.image import Image
from .state.memory import Memory
from .state.world import World
from .syntax import expressions, statements
from .syntax.calls import call

# Importing these fills the tables of replacements and of syntax.
_REGISTERED = idioms, expressions, statements, seeding
_MOST_PASSES, _MOST_FRAMES = 24, 20_000
_lock = threading.RLock()


class NoStepError(UntranslatableError):
    """No path reaches the function's end, so every call would be left to Python."""


@contextlib.contextmanager
def _exclusive() -> Iterator[None]:
    """Take the one function that is being written, and room on the stack for inlined calls."""
    with _lock, gc_paused():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _MOST_FRAMES))
        try:
            yield
        except RecursionError:
            raise UntranslatableError("its calls or its objects are nested too deeply") from None
        finally:
            sys.setrecursionlimit(limit)
            changes.later.clear()


class Program:
    """`function(subject, count)` as LLVM's text, and then as machine code on a heap of its own."""

    def __init__(self, function: Callable[[Any, int], object], subject: Any, world: World) -> None:
        self._function, self._subject, self.world = function, subject, world
        self.text, self._changes = "", 0
        self._traps: list[tuple[Place | None, str]] = []

    @property
    def callbacks(self) -> list[Callable[..., Any]]:
        """What the machine code may ask Python to do."""
        return self.world.callbacks

    @functools.cached_property
    def memory(self) -> Memory:
        """The heap."""
        return Memory(self.world)

    def translate(self) -> None:
        """Write the text, or raise `UntranslatableError`."""
        with _exclusive():
            for _ in range(_MOST_PASSES):
                before, returns = changes.count, self._write_entry()
                changes.settle()
                if changes.count == before:
                    break
            else:
                raise UntranslatableError("the types of its attributes keep changing")
            if not returns:
                place, failure = code.last_failure
                reason = failure if isinstance(failure, str) else f"it raises {failure.__name__}"
                raise NoStepError(f"{reason} at every step", place=place)
            self._traps, self._changes = list(code.traps), changes.count
            functions, declarations = [function_text("run")], code.declarations
            for name, write in (("collect", write_collection), ("copy", _write_copying)):
                code.begin(self.world)
                write()
                functions.append(function_text(name))
                declarations |= code.declarations
            self.text = module_text(functions, declarations)

    def _write_entry(self) -> bool:
        """Write one pass. Returns whether any path reaches the end."""
        code.begin(self.world)
        self.world.callbacks.clear()
        try:
            call(lifted(self._function), [lifted(self._subject), integer(Reg("%count"))])
        except UnreachableError:
            return False
        return True

    def image(self) -> Image:
        """The objects' present state. If the text does not fit it, that is written anew first."""
        with _exclusive():
            code.place = None
            while not (image := self.memory.image()).fits or self._changes != changes.count:
                if image.fits:  # as the kinds are now
                    self.translate()
                self.memory.forget_tables()
            return image

    def link(self, machine_code: bytes) -> None:
        """Take the present text's machine code into this process."""
        self._library = Library(machine_code, self.world.symbols)
        self.run: Function = self._library.function("run")
        RUNNING[self.memory.address] = self

    def load(self, image: Image) -> None:
        """Let the machine code go on from an image."""
        self.memory.load(image, self._library)

    def trap(self, number: int) -> UntranslatableError:
        """Why `run` has returned this number."""
        place, reason = self._traps[number - 1]
        error = UntranslatableError(reason)
        error.place = place
        return error


def _write_copying() -> None:
    """Write the function that copies regions. `count` leads to their number, and to each one's
    target, source and size.
    """
    regions = Reg("%count")
    times(load(regions), lambda at: move_bytes(*(load(regions, at * 3 + x) for x in (1, 2, 3))))
