"""One pass of the MLP over rows of a batch, tile by tile, shared out among the cores."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from ..policy.arrays import Doubles, Floats, Ints, Observations
from ..policy.distributions import log_prob, log_softmax, new_scratch
from ..policy.jit import inner_kernel, kernel
from ..policy.network import TILE, Model, Network, backward, forward, load
from ..replay.trajectory import GOES_ON
from .losses import TERMS, Loss, output_gradient
from .returns import Batch, Trace, importance, vtrace

# What a pass does, as flags. ASSESS computes targets and needs consecutive rows.
# ANCHOR makes the weights being trained the reference, as ASSESS also does.
ASSESS, DESCEND, ANCHOR = 1, 2, 4

# Handing a shard to another thread costs about as much as this many multiply-adds.
_SHARD_WORK = 8_000_000
MAX_SHARDS = 8


class Answer(NamedTuple):
    """A network's outputs for some rows, and the places for what the loss makes of them."""

    outputs: Floats  # [output, sample]
    deltas: Floats
    scratch: Floats
    grad: Floats
    sums: Doubles


class Workspace(Protocol):
    """What one shard works with. Each kind of network has its own."""

    @property
    def grad(self) -> Floats: ...

    @property
    def sums(self) -> Doubles: ...

    def sweep(
        self, model: Model, trace: Trace, loss: Loss, batch: Batch, rows: Ints, tasks: int
    ) -> None: ...

    def values(self, model: Model, obs: Observations, out: Floats) -> None: ...


class _Tiles(NamedTuple):
    tile: Floats
    deltas: Floats
    scratch: Floats
    grad: Floats
    sums: Doubles

    def sweep(
        self, model: Model, trace: Trace, loss: Loss, batch: Batch, rows: Ints, tasks: int
    ) -> None:
        _sweep(model, trace, loss, batch, rows, tasks, self)

    def values(self, model: Model, obs: Observations, out: Floats) -> None:
        _values(model, obs, np.arange(len(obs)), self.tile, out)


@inner_kernel
def respond(
    model: Model, trace: Trace, loss: Loss, batch: Batch, rows: Ints, tasks: int, answer: Answer
) -> None:
    """All that lies between a forward pass and the backward one, whatever the network."""
    outputs, deltas, scratch, grad, sums = answer
    n, stds = len(rows), len(model.params) - model.stds
    log_std = model.params[stds:]
    log_softmax(loss.groups, outputs, n, scratch)
    log_prob(loss.groups, log_std, outputs, batch.actions, rows, batch.current)
    if tasks & (ASSESS | ANCHOR):
        for row in rows:
            batch.reference[row] = batch.current[row]
    if tasks & ASSESS and len(outputs) > loss.heads:
        for i in range(n):
            batch.values[rows[i]] = outputs[loss.heads, i]
        vtrace(trace, batch, rows[0], rows[0] + n)
    elif tasks & ASSESS:
        for row in rows:
            ratio = importance(trace, batch.current[row] - batch.behaviour[row])
            batch.rhos[row] = min(ratio, trace.rho_clip)
    if tasks & DESCEND:
        output_gradient(loss, batch, rows, log_std, outputs, deltas, grad[stds:], scratch, sums)


@kernel
def _sweep(
    model: Model, trace: Trace, loss: Loss, batch: Batch, rows: Ints, tasks: int, work: _Tiles
) -> None:
    """Goes backwards, so that a tile's targets and its gradient need only one forward pass."""
    outputs, deltas = work.tile[model.first_head :], work.deltas[model.first_head :]
    answer = Answer(outputs, deltas, work.scratch, work.grad, work.sums)
    work.grad.fill(0)
    for stop in range(len(rows), 0, -TILE):
        some = rows[max(stop - TILE, 0) : stop]
        load(batch.obs, some, model.scaling, work.tile)
        forward(model.layers, model.params, work.tile, len(some))
        respond(model, trace, loss, batch, some, tasks, answer)
        if tasks & DESCEND:
            backward(model.layers, model.params, work.tile, work.deltas, len(some), work.grad)


@kernel
def _values(model: Model, obs: Observations, rows: Ints, tile: Floats, out: Floats) -> None:
    for start in range(0, len(rows), TILE):
        some = rows[start : start + TILE]
        load(obs, some, model.scaling, tile)
        forward(model.layers, model.params, tile, len(some))
        for i in range(len(some)):
            out[start + i] = tile[len(tile) - 1, i]


def split(batch: Batch, rows: Ints, count: int, whole_stretches: bool) -> list[Ints]:
    """About `count` equal parts of `rows`; for ASSESS, none may stop inside a stretch."""
    count = min(count, len(rows))
    if count == 1:
        return [rows]
    cuts = np.arange(1, count + 1) * len(rows) // count
    if whole_stretches:
        stops = np.flatnonzero(batch.ends[rows[0] : rows[-1] + 1] != GOES_ON) + 1
        cuts = stops[np.searchsorted(stops, cuts)]
    return [rows[a:b] for a, b in itertools.pairwise([0, *cuts.tolist()]) if b > a]


class Sweeper:
    """Runs passes. Shards depend on sizes alone and add up in order, so results do not depend
    on the number of threads or on their timing.
    """

    def __init__(self, network: Network, threads: int) -> None:
        self._network, self._size = network, network.size
        self._shard_rows = max(_SHARD_WORK // self._size, TILE)
        self._helpers = min(threads, MAX_SHARDS) - 1
        self._pool = ThreadPoolExecutor(max(self._helpers, 1), "yimpala-learner")
        self._spaces = [self._workspace()]

    def run(
        self, model: Model, trace: Trace, loss: Loss, batch: Batch, rows: Ints, tasks: int
    ) -> Floats:
        """Returns the gradient of the summed loss, valid until the next pass."""
        # A power of two shares out evenly among the usual numbers of cores.
        count = min(2 ** int(math.log2(max(len(rows) // self._shard_rows, 1))), MAX_SHARDS)
        shards = split(batch, rows, count, bool(tasks & ASSESS))
        while len(self._spaces) < len(shards):
            self._spaces.append(self._workspace())
        jobs = iter(list(zip(shards, self._spaces, strict=False)))

        def work() -> None:
            for shard, space in jobs:
                space.sweep(model, trace, loss, batch, shard, tasks)

        helpers = [self._pool.submit(work) for _ in range(min(self._helpers, len(shards) - 1))]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        grad = self._spaces[0].grad
        for space in self._spaces[1 : len(shards)]:
            grad += space.grad
        return grad

    def values(self, model: Model, obs: Observations) -> Floats:
        """The critic's value of each observation."""
        out = np.empty(len(obs), np.float32)
        self._spaces[0].values(model, obs, out)
        return out

    def take_sums(self) -> Doubles:
        """The loss's `TERMS`, summed since the last call."""
        total = np.zeros(len(TERMS))
        for space in self._spaces:
            total += space.sums
            space.sums.fill(0)
        return total

    def close(self) -> None:
        """End the helper threads."""
        self._pool.shutdown()

    def _workspace(self) -> Workspace:
        tile, deltas = self._network.tile(), self._network.tile()
        grad = np.zeros(self._size, np.float32)
        return _Tiles(tile, deltas, new_scratch(), grad, np.zeros(len(TERMS)))
