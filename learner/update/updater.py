"""Owns the threads and buffers of updates, and hands each one to the kernel."""

import contextlib
import contextvars
import ctypes
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...core.arrays import Doubles, aligned
from ...kernels.jit import address_for, typed_once
from ...kernels.randomness import Stream
from ...kernels.team import TASK, Team
from ...policy.backends.base import Backend
from ...policy.network import Network
from ...policy.weights import Weights
from ...replay.columns import Steps
from ..losses import TERMS, Context
from ..optimiser import Adam, gather, step, step_and_average
from ..settings import Settings
from ..stages import APPLY, BOOTSTRAP, DESCEND, Stage
from .program import FAILED, FLAGS, Passes, Program, update
from .runners import runner_for
from .runners.base import Inputs
from .shards import MAX_SHARDS, shard_count


class Updater:
    """Shards depend on sizes alone and add up in order, so results do not depend on the number
    of threads or on their timing.
    """

    def __init__(self, network: Network, new_backend: Callable[[], Backend], threads: int) -> None:
        backend = new_backend()
        self._size, self._shard_rows = network.size, backend.shard_rows
        self._runner = runner_for(backend, new_backend)
        self._threads, self._team = threads, Team(threads)
        self._flags, self._bounds = np.zeros(FLAGS, np.int64), np.zeros(MAX_SHARDS + 1, np.int64)
        self._sums = aligned(MAX_SHARDS, 8, np.float64)  # a cache line each
        self._grads, self._order = aligned(0, 0), np.zeros(0, np.int64)
        self._ends = np.zeros(0, np.uint8)
        self._error: BaseException | None = None
        self._update = typed_once(update)
        self._addresses: dict[Any, int] = {}
        self._held = contextlib.ExitStack()
        self._held.enter_context(backend.one_thread())
        self._held.callback(self._team.close)
        self._task = TASK(self._python_shard)
        # A signal's exception would be lost in a callback, but only the main thread gets one.
        self._leader = self._held.enter_context(ThreadPoolExecutor(1))

    @property
    def threads(self) -> int:
        """Those that there are shards for."""
        return min(len(self._grads), self._threads)

    def run(
        self,
        stages: Sequence[Stage],
        settings: Settings,
        steps: Steps,
        context: Context,
        weights: Weights,
        adam: Adam,
        stream: Stream,
        called_off: Callable[[], bool],
    ) -> bool:
        """Change the parameters in place. False if it was called off halfway."""
        rows, least = len(context.steps.ends), self._shard_rows
        minibatches, counts = min(settings.minibatches, rows), []
        for stage in stages:
            size = len(context.cuts) if stage.kind == BOOTSTRAP else rows
            size //= minibatches if stage.kind >= DESCEND else 1
            counts.append(shard_count(size, least, self._size))
        self._make_room(rows, max(counts))
        self._team.start(len(self._grads))
        self._flags.fill(0)
        runner, self._error = self._runner, None
        shared = self._order[:rows], self._ends, self._bounds, self._flags, self._grads, self._sums
        self._passes = passes = Passes(context, *shared, self._size)
        adam = adam._replace(grads=self._grads)
        buffers = runner.prepare(Inputs(steps, weights, adam.moments, stream), self.threads)
        table = [
            (s.kind, self._address(s, context), n) for s, n in zip(stages, counts, strict=True)
        ]
        shard = self._compiled(runner.kernel, (passes, buffers), 0, 0)
        shuffling = (
            stream,
            runner.firsts,
            self._compiled(runner.reorder, passes, self._order, stream),
        )
        callback = ctypes.cast(self._task, ctypes.c_void_p).value or 0
        optimiser = gather, step_and_average if len(adam.moments) > 2 else step
        code = shard, callback, *(self._compiled(kernel, adam, 0, 0) for kernel in optimiser)
        bounds = np.zeros(minibatches + 1, np.int64)
        program = Program(np.array(table), settings.epochs, bounds, *shuffling, *code)
        turn = functools.partial(self._update, program, passes, buffers, adam, self._team.board)
        here = contextvars.copy_context()
        # Not `not`: while kernels are only being listed, a turn gives None.
        while (turn() if buffers else self._leader.submit(here.run, turn).result()) is False:
            if self._error:
                raise self._error
            if called_off():
                return False
        return True

    def sums(self) -> Doubles:
        """The loss's `TERMS`, summed since they were cleared."""
        total: Doubles = self._sums.sum(axis=0)[: len(TERMS)]
        return total

    def clear_sums(self) -> None:
        """Start them anew."""
        self._sums.fill(0)

    def close(self) -> None:
        """End the helper threads."""
        self._held.close()

    def _address(self, stage: Stage, context: Context) -> int:
        outputs = () if stage.kind == APPLY else (self._order, *self._runner.loss_examples())
        return self._compiled(stage.kernel, context, *outputs)

    def _compiled(self, kernel: Any, *examples: Any) -> int:
        if kernel is None:
            return 0
        if not self._addresses.get(kernel):
            self._addresses[kernel] = address_for(kernel, *examples)
        return self._addresses[kernel]

    def _make_room(self, rows: int, shards: int) -> None:
        if rows > len(self._order):
            self._order, self._ends = np.zeros(rows, np.int64), np.zeros(rows, np.uint8)
        if shards > len(self._grads):
            self._grads = aligned(shards, -(-self._size // 16) * 16)

    def _python_shard(self, _data: int, shard: int, thread: int) -> None:
        try:
            self._runner.run(self._passes, shard, thread)
        except BaseException as error:  # it cannot pass through the kernel
            self._error, self._flags[FAILED] = error, 1
