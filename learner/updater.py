"""Owns the threads and buffers of updates, and hands each one to the kernel."""

import contextlib
import contextvars
import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..core.arrays import Doubles, Observations, aligned
from ..kernels.jit import address_for, typed_once
from ..kernels.randomness import Stream
from ..kernels.team import TASK, Team
from ..policy.backends.base import Backend
from ..policy.backends.mlp import CompiledBackend
from ..policy.network import Network
from ..policy.weights import Weights
from .losses import TERMS, Context
from .optimiser import Adam, gather, step
from .settings import Settings
from .shards import MAX_SHARDS, shard_count
from .stages import APPLY, BOOTSTRAP, DESCEND, Stage
from .update import (
    BACKWARD,
    FAILED,
    FLAGS,
    ON_FINAL_OBS,
    THEN,
    Buffers,
    Passes,
    Program,
    mlp_shard,
    update,
)


class Updater:
    """Shards depend on sizes alone and add up in order, so results do not depend on the number
    of threads or on their timing.
    """

    def __init__(self, network: Network, new_backend: Callable[[], Backend], threads: int) -> None:
        self._network, self._size, self._new_backend = network, network.size, new_backend
        self._backends, self._threads, self._team = [new_backend()], threads, Team(threads)
        self._flags, self._bounds = np.zeros(FLAGS, np.int64), np.zeros(MAX_SHARDS + 1, np.int64)
        self._sums = aligned(MAX_SHARDS, 8, np.float64)  # a cache line each
        self._grads, self._order = aligned(0, 0), np.zeros(0, np.int64)
        self._buffers: Buffers | None = None
        self._error: BaseException | None = None
        self._update = typed_once(update)
        self._addresses: dict[Any, int] = {}
        self._held = contextlib.ExitStack()
        self._held.enter_context(self._backends[0].one_thread())
        self._held.callback(self._team.close)
        self._task = TASK(self._python_shard)
        # A signal's exception would be lost in a callback, but only the main thread gets one.
        self._leader = self._held.enter_context(ThreadPoolExecutor(1))

    def run(
        self,
        stages: Sequence[Stage],
        settings: Settings,
        context: Context,
        weights: Weights,
        adam: Adam,
        stream: Stream,
        called_off: Callable[[], bool],
    ) -> bool:
        """Change the parameters in place. False if it was called off halfway."""
        rows, least = len(context.steps.ends), self._backends[0].shard_rows
        minibatches, table = min(settings.minibatches, rows), []
        for stage in stages:
            size = len(context.cuts) if stage.kind == BOOTSTRAP else rows
            size //= minibatches if stage.kind >= DESCEND else 1
            table.append(
                (stage.kind, self._address(stage, context), shard_count(size, least, self._size))
            )
        self._make_room(rows, max(shards for _, _, shards in table))
        self._team.start(len(self._grads))
        self._flags.fill(0)
        self._weights, self._error = weights, None
        shared = self._order[:rows], self._bounds, self._flags, self._grads, self._sums
        self._passes = passes = Passes(context, *shared, self._size)
        adam, buffers = adam._replace(grads=self._grads), self._mlp_buffers(context.steps.obs)
        shard = self._compiled(mlp_shard, (passes, buffers), 0, 0) if buffers else 0
        callback = ctypes.cast(self._task, ctypes.c_void_p).value or 0
        code = shard, callback, *(self._compiled(kernel, adam, 0, 0) for kernel in (gather, step))
        bounds = np.zeros(minibatches + 1, np.int64)
        program = Program(np.array(table), settings.epochs, bounds, stream, *code)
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
        table = np.zeros((0, 0), np.float32)
        outputs = () if stage.kind == APPLY else (self._order, table, table, table)
        return self._compiled(stage.kernel, context, *outputs)

    def _compiled(self, kernel: Any, *examples: Any) -> int:
        if not self._addresses.get(kernel):
            self._addresses[kernel] = address_for(kernel, *examples)
        return self._addresses[kernel]

    def _make_room(self, rows: int, shards: int) -> None:
        if rows > len(self._order):
            self._order = np.zeros(rows, np.int64)
        if shards > len(self._grads):
            self._grads, self._buffers = aligned(shards, -(-self._size // 16) * 16), None
            while len(self._backends) < min(shards, self._threads) and not self._compiled_mlp:
                self._backends.append(self._new_backend())

    @property
    def _compiled_mlp(self) -> CompiledBackend | None:
        return first if isinstance(first := self._backends[0], CompiledBackend) else None

    def _mlp_buffers(self, obs: Observations) -> Buffers | None:
        if not (backend := self._compiled_mlp):
            return None
        backend.bind(self._weights.params, self._weights.scaling)
        mlp, threads = backend.for_kernels(obs), min(len(self._grads), self._threads)
        if not self._buffers:
            shapes = ((2, *mlp.tile.shape), mlp.spare.shape, mlp.scratch.shape)
            each = (aligned(threads, math.prod(shape)).reshape(threads, *shape) for shape in shapes)
            self._buffers = Buffers(mlp, *each)
        return self._buffers._replace(mlp=mlp)

    def _python_shard(self, _data: int, shard: int, thread: int) -> None:
        passes, backend, flags = self._passes, self._backends[thread], self._flags.tolist()
        steps, grad = passes.context.steps, self._grads[shard, : self._size]
        std_grad = grad[self._size - len(passes.context.log_std) :]
        context = passes.context._replace(std_grad=std_grad, sums=self._sums[shard])
        obs = steps.final_obs if flags[ON_FINAL_OBS] else steps.obs
        rows = passes.order[self._bounds[shard] : self._bounds[shard + 1]]
        try:
            backend.bind(self._weights.params, self._weights.scaling)
            backend.run(obs, rows, flags[THEN], context, grad if flags[BACKWARD] else grad[:0])
        except BaseException as error:  # it cannot pass through the kernel
            self._error, self._flags[FAILED] = error, 1
