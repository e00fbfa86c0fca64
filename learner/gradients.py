"""A pass of the network over rows of a batch, shared out among the learner's threads."""

import contextlib
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..core.arrays import Bytes, Doubles, Floats, Ints
from ..policy.backends.base import Backend, OutputKernel
from ..policy.weights import Weights
from ..replay.columns import GOES_ON
from .losses import TERMS, Context

MAX_SHARDS = 8


def split(rows: Ints, count: int, ends: Bytes | None) -> list[Ints]:
    """About `count` equal parts. Given the `ends` of consecutive rows, none cuts a stretch."""
    count = min(count, len(rows))
    if count == 1:
        return [rows]
    cuts = np.arange(1, count + 1) * len(rows) // count
    if ends is not None:
        stops = np.flatnonzero(ends[rows[0] : rows[-1] + 1] != GOES_ON) + 1
        cuts = stops[np.searchsorted(stops, cuts)]
    return [rows[a:b] for a, b in itertools.pairwise([0, *cuts.tolist()]) if b > a]


class _Shard(NamedTuple):
    backend: Backend
    grad: Floats
    sums: Doubles


class Gradients:
    """Shards depend on sizes alone and add up in order, so results do not depend on the number
    of threads or on their timing.
    """

    def __init__(self, new_backend: Callable[[], Backend], size: int, threads: int) -> None:
        self._new_backend, self._size = new_backend, size
        self._helpers = min(threads, MAX_SHARDS) - 1
        self._shards = [self._new_shard()]
        self.backend = self._shards[0].backend
        self._held = contextlib.ExitStack()
        self._held.enter_context(self.backend.one_thread())
        self._pool = ThreadPoolExecutor(max(self._helpers, 1), "yimpala-learner")

    def bind(self, weights: Weights, context: Context) -> None:
        """Pass over this batch from now on, with weights that may change in place."""
        self._weights, self._context = weights, context

    def run(self, loss: OutputKernel, rows: Ints, ends: Bytes | None, backward: bool) -> Floats:
        """Returns the gradient of the summed loss, valid until the next pass."""
        # A power of two shares out evenly among the usual numbers of cores.
        count = min(2 ** int(math.log2(max(len(rows) // self.backend.shard_rows, 1))), MAX_SHARDS)
        parts, weights, context = split(rows, count, ends), self._weights, self._context
        while len(self._shards) < len(parts):
            self._shards.append(self._new_shard())
        jobs, stds = iter(list(zip(parts, self._shards, strict=False))), len(context.log_std)

        def work() -> None:
            for part, (backend, grad, sums) in jobs:
                own = context._replace(std_grad=grad[self._size - stds :], sums=sums)
                backend.bind(weights.params, weights.scaling)
                backend.run(context.steps.obs, part, loss, own, grad if backward else None)

        helpers = [self._pool.submit(work) for _ in range(min(self._helpers, len(parts) - 1))]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        grad = self._shards[0].grad
        for shard in self._shards[1 : len(parts)]:
            grad += shard.grad
        return grad

    def take_sums(self) -> Doubles:
        """The loss's `TERMS`, summed since the last call."""
        total = np.zeros(len(TERMS))
        for shard in self._shards:
            total += shard.sums
            shard.sums.fill(0)
        return total

    def close(self) -> None:
        """End the helper threads."""
        self._pool.shutdown()
        self._held.close()

    def _new_shard(self) -> _Shard:
        return _Shard(self._new_backend(), np.zeros(self._size, np.float32), np.zeros(len(TERMS)))
