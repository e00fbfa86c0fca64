"""Owns the threads and buffers of updates, and hands each one to the kernel."""

import contextlib
import contextvars
import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...core.arrays import Doubles, aligned, rounded_up
from ...kernels.jit import typed_once
from ...kernels.randomness import Stream
from ...kernels.team import TASK, Team
from ...policy.model import Model
from ...replay.columns import Steps
from ..losses.actor_critic import Context
from ..losses.stages import APPLY, BOOTSTRAP, DESCEND, Stage
from ..settings import Settings
from .optimiser import Adam, gather, step, step_and_average
from .program import FAILED, FLAGS, Passes, Program, update
from .runner import Runner
from .shards import MAX_SHARDS, shard_count, shuffle_stretches

# Python handles signals only while it runs, so a long update returns to it this often.
_TURN_NANOSECONDS = 50_000_000


class Pause(NamedTuple):
    """A call to make between two gradient steps, once the monotonic clock has passed a time."""

    nanoseconds: int
    call: Callable[[], object]


class Updater:
    """Runs a network's updates on a team of threads.

    Shards depend on sizes alone and add up in order, so results do not depend on the number of
    threads or on their timing.
    """

    def __init__(self, model: Model, threads: int, sums: int) -> None:
        """`sums` is the number of entries that a loss needs in `Context.sums`."""
        self._size, self._runner = model.network.size, Runner(model)
        self._threads, self._team = threads, Team(threads)
        self._flags, self._bounds = np.zeros(FLAGS, np.int64), np.zeros(MAX_SHARDS + 1, np.int64)
        self._sums = aligned(MAX_SHARDS, rounded_up(sums, 8), np.float64)  # whole cache lines
        self._grads, self._order = aligned(0, 0), np.zeros(0, np.int64)
        self._ends = np.zeros(0, np.uint8)
        self._error: BaseException | None = None
        self._update = typed_once(update)
        self._held = contextlib.ExitStack()
        self._held.enter_context(model.parts[0].one_thread())
        self._held.callback(self._team.close)
        self._task = TASK(self._python_shard)
        # A signal's exception would be lost in a callback, but only the main thread gets one.
        self._leader = self._held.enter_context(ThreadPoolExecutor(1))

    @property
    def threads(self) -> int:
        """The number of threads that there have been shards for."""
        return min(len(self._grads), self._threads)

    def run(
        self,
        stages: Sequence[Stage],
        settings: Settings,
        steps: Steps,
        context: Context,
        scaling: Doubles,
        adam: Adam,
        stream: Stream,
        is_cancelled: Callable[[], bool],
        pause: Pause | None = None,
    ) -> bool:
        """Run the stages, which change the parameters in place. Returns False if cancelled."""
        rows, least = len(context.steps.ends), self._runner.shard_rows
        minibatches, counts = min(settings.minibatches, rows), []
        for stage in stages:
            size = len(context.cuts) if stage.kind == BOOTSTRAP else rows
            size //= minibatches if stage.kind >= DESCEND else 1
            counts.append(shard_count(size, least, self._size))
        self._make_room(rows, max(counts))
        self._team.start(len(self._grads))
        self._flags.fill(0)
        runner, self._error = self._runner, None
        ahead = [look for stage in stages for look in stage.ahead]
        context, do_shard, buffers = runner.prepare(steps, scaling, context, self.threads, ahead)
        shared = self._order[:rows], self._ends, self._bounds, self._flags, self._grads, self._sums
        self._passes = passes = Passes(context, *shared)
        adam, reorder = adam._replace(grads=self._grads), 0
        if runner.recurrent:
            reorder = runner.address(shuffle_stretches, passes, self._order, stream)
        pairs = zip(stages, counts, strict=True)
        table = [(stage.kind, self._address(stage, context), shards) for stage, shards in pairs]
        program = Program(
            stages=np.array(table),
            epochs=settings.epochs,
            minibatches=np.zeros(minibatches + 1, np.int64),
            stream=stream,
            firsts=runner.firsts,
            reorder=reorder,
            shard=runner.address(do_shard, (passes, buffers), 0, 0) if do_shard else 0,
            callback=ctypes.cast(self._task, ctypes.c_void_p).value or 0,
            gather=runner.address(gather, adam, 0, 0),
            step=runner.address(step_and_average if len(adam.target_params) else step, adam, 0, 0),
        )
        turn = functools.partial(self._update, program, passes, buffers, adam, self._team.board)
        here = contextvars.copy_context()
        while True:
            until = time.monotonic_ns() + _TURN_NANOSECONDS
            until = min(until, pause.nanoseconds) if pause else until
            done = turn(until) if do_shard else self._leader.submit(here.run, turn, until).result()
            if done is not False:  # a turn gives None while kernels are only listed, to compile
                return True
            if self._error:
                raise self._error
            if is_cancelled():
                return False
            if pause and time.monotonic_ns() >= pause.nanoseconds:
                pause.call()
                pause = None

    def sums(self) -> Doubles:
        """`Context.sums`, added up over all shards and all steps since `clear_sums`."""
        total: Doubles = self._sums.sum(axis=0)
        return total

    def clear_sums(self) -> None:
        """Set the sums back to 0."""
        self._sums.fill(0)

    def close(self) -> None:
        """End the helper threads."""
        self._held.close()

    def _address(self, stage: Stage, context: Context) -> int:
        if stage.kind == APPLY:
            return self._runner.address(stage.kernel, context)
        return self._runner.output_address(stage.kernel, context)

    def _make_room(self, rows: int, shards: int) -> None:
        """Grow the buffers, if they are too small for this many rows and shards."""
        if rows > len(self._order):
            self._order, self._ends = np.zeros(rows, np.int64), np.zeros(rows, np.uint8)
        if shards > len(self._grads):
            self._grads = aligned(shards, rounded_up(self._size, 16))

    def _python_shard(self, _data: int, shard: int, thread: int) -> None:
        """The callback through which the update's kernel has Python do a shard."""
        try:
            self._runner.run(self._passes, shard, thread)
        except BaseException as error:  # it cannot pass through the kernel
            self._error, self._flags[FAILED] = error, 1
