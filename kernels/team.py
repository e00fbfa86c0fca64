"""Threads that share the tasks of a job, with no call of Python between jobs.

The leader posts a job and works on it too. Each thread claims one task at a time, so the leader
never waits for a helper that has not got a core. A thread that must wait spins for a moment, which
makes a hand-over take about a microsecond, and then sleeps, which frees its core.
"""

import ctypes
import platform
import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..core.arrays import Ints, aligned
from .intrinsics import call_c, expression, nanoseconds, statement
from .jit import kernel

# The board's entries. Those that different threads write lie on different cache lines.
# A job is _COUNT tasks, with their _CODE and _DATA. _LEFT are unclaimed, and _TAKEN and the entry
# after it count the claims from each end. _POSTED and _FINISHED are condition variables.
_LEFT, _TAKEN, _DONE, _CODE, _DATA, _COUNT, _CLOSED = 0, 1, 16, 32, 33, 34, 35
_ASLEEP, _LEADER_ASLEEP, _MUTEX, _POSTED, _FINISHED, _SIZE = 48, 49, 64, 80, 96, 112
_SPIN_NANOSECONDS = 50_000

# A task in C's terms: void(data, task, thread).
TASK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_LONG = ir.IntType(64)
_TASK = ir.FunctionType(ir.VoidType(), [_LONG] * 3)


class Team:
    """Helper threads that work on the jobs which kernels post on its `board`, with `share`."""

    def __init__(self, threads: int) -> None:
        self.board, library = aligned(1, _SIZE, np.int64)[0], ctypes.CDLL(None)
        for place, kind in ((_MUTEX, "mutex"), (_POSTED, "cond"), (_FINISHED, "cond")):
            getattr(library, f"pthread_{kind}_init")(
                ctypes.c_void_p(self.board[place:].ctypes.data), None
            )
        self._threads = threads
        self._helpers: list[threading.Thread] = []

    def start(self, most: int) -> None:
        """Start helpers until the team is full or has `most` threads. The leader is number 0."""
        if not self._helpers and self._threads > 1:
            _serve(self.board, -1)  # only to have it compiled, ahead of the first large batch
        for number in range(1 + len(self._helpers), min(self._threads, most)):
            helper = threading.Thread(target=_serve, args=[self.board, number], daemon=True)
            helper.start()
            self._helpers.append(helper)

    def close(self) -> None:
        """End the helpers."""
        if self._helpers:
            _serve(self.board, 0)
        for helper in self._helpers:
            helper.join()


def _entry(context: Any, builder: Any, signature: Any, values: Any, index: int = 1) -> Any:
    board = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(board.data, [values[index]])


def _atomic_add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.atomic_rmw(
        "add", _entry(context, builder, signature, values), values[2], "seq_cst"
    )


def _atomic_read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load_atomic(_entry(context, builder, signature, values), "seq_cst", 8)


def _atomic_claim(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    place, fewer = _entry(context, builder, signature, values), builder.sub(values[2], _LONG(1))
    return builder.extract_value(builder.cmpxchg(place, values[2], fewer, "seq_cst"), 1)


def _pthread(name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        places = (_entry(context, builder, signature, values, i) for i in range(1, len(values)))
        call_c(builder, f"pthread_{name}", *places)

    return statement(generate)


def _pause_instruction(context: Any, builder: Any, signature: Any, values: Any) -> None:
    if platform.machine() == "x86_64":
        call_c(builder, "llvm.x86.sse2.pause")


def _invoke(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])


def _closure(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    packet = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values))
    kind = signature.args[1]  # of the kernel's arguments
    function = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
    function.linkage = "internal"
    inside = ir.IRBuilder(function.append_basic_block())
    address, arguments = cgutils.unpack_tuple(
        inside, inside.load(inside.inttoptr(function.args[0], packet.type)), 2
    )
    shape = types.void, (kind, types.int64, types.int64)
    callee = inside.inttoptr(address, context.call_conv.get_function_type(*shape).as_pointer())
    context.call_conv.call_function(inside, callee, *shape, [arguments, *function.args[1:]])
    inside.ret_void()
    pair = [builder.ptrtoint(pointer, _LONG) for pointer in (function, packet)]
    return context.make_tuple(builder, signature.return_type, pair)


_add, _read = (expression(code, lambda *_: types.int64) for code in (_atomic_add, _atomic_read))
_claim, _pause = expression(_atomic_claim, lambda *_: types.boolean), statement(_pause_instruction)
_yield_core = statement(lambda _context, builder, *_: call_c(builder, "sched_yield"))
_lock, _unlock = _pthread("mutex_lock"), _pthread("mutex_unlock")
_sleep, _wake = _pthread("cond_wait"), _pthread("cond_broadcast")
# `invoke(code, data, task, thread)` calls a TASK.
invoke = statement(_invoke)
# `closure(address, arguments)` gives the code and the data of a TASK that calls the kernel at this
# address with (arguments, task, thread). It holds until the kernel that made it returns.
closure = expression(_closure, lambda *_: types.UniTuple(types.int64, 2))


@kernel
def share(board: Ints, task: tuple[int, int], count: int) -> None:
    """Have tasks 0 to `count` done, each once, by whichever threads come."""
    board[_CODE], board[_DATA], board[_COUNT], board[_DONE] = task[0], task[1], count, 0
    board[_TAKEN] = board[_TAKEN + 1] = 0
    if count == 1:
        invoke(task[0], task[1], 0, 0)
        return
    _add(board, _LEFT, count)
    if _read(board, _ASLEEP):
        _notify(board, _POSTED)
    _do_tasks(board, 0)
    deadline = nanoseconds() + _SPIN_NANOSECONDS
    while _read(board, _DONE) < count and nanoseconds() < deadline:
        _pause()
    if _read(board, _DONE) < count:
        _lock(board, _MUTEX)
        _add(board, _LEADER_ASLEEP, 1)
        while _read(board, _DONE) < count:
            _sleep(board, _FINISHED, _MUTEX)
        _add(board, _LEADER_ASLEEP, -1)
        _unlock(board, _MUTEX)


@kernel
def _do_tasks(board: Ints, thread: int) -> None:
    """Claim and do tasks until none is left.

    A job stays on the board until its last task is done, so a claim makes it safe to read.
    """
    left = _read(board, _LEFT)
    while left > 0:
        if _claim(board, _LEFT, left):
            # From both ends, so that a task's data tends to stay in one core's cache.
            count, taken = board[_COUNT], _add(board, _TAKEN + thread % 2, 1)
            invoke(board[_CODE], board[_DATA], count - 1 - taken if thread % 2 else taken, thread)
            if _add(board, _DONE, 1) == count - 1 and _read(board, _LEADER_ASLEEP):
                _notify(board, _FINISHED)
        left = _read(board, _LEFT)


@kernel
def _notify(board: Ints, condition: int) -> None:
    # Whoever has said that it sleeps holds the mutex until it does.
    _lock(board, _MUTEX)
    _unlock(board, _MUTEX)
    _wake(board, condition)


@kernel
def _serve(board: Ints, thread: int) -> None:
    """A helper's loop: work, spin a moment, then sleep. Called as thread 0, it ends all helpers."""
    if thread == 0:
        _add(board, _CLOSED, 1)
        _notify(board, _POSTED)
    while thread > 0 and not _read(board, _CLOSED):
        _do_tasks(board, thread)
        # A waiting actor gets the core now. In the middle of a task it would hold up the team.
        _yield_core()
        deadline = nanoseconds() + _SPIN_NANOSECONDS
        while not _read(board, _LEFT) and nanoseconds() < deadline:
            _pause()
        if not _read(board, _LEFT):
            _lock(board, _MUTEX)
            _add(board, _ASLEEP, 1)
            if not (_read(board, _LEFT) or _read(board, _CLOSED)):
                _sleep(board, _POSTED, _MUTEX)
            _add(board, _ASLEEP, -1)
            _unlock(board, _MUTEX)
