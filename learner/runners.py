"""Ways to do the shards of an update: in a kernel where the network is compiled, or in Python."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Ints, aligned
from ..kernels.intrinsics import call, part
from ..kernels.jit import address_for, kernel
from ..kernels.randomness import Stream, shuffle
from ..policy.backends.base import Backend
from ..policy.backends.gru import Tape
from ..policy.backends.mlp import CompiledBackend, Mlp, run
from ..policy.backends.recurrent import Core, RecurrentBackend, Stretches, through_time
from ..policy.weights import Weights
from ..replay.columns import GOES_ON, Steps, first_rows
from .update import BACKWARD, ON_FINAL_OBS, THEN, Passes, shard_context, shard_work


class Runner:
    """Calls a backend's `run`, with a backend for each thread."""

    kernel: Any = None  # kernel((passes, buffers), shard, thread), in place of `run`
    reorder: Any = None  # shuffles, where rows cannot be parted
    firsts: Ints = np.zeros(0, np.int64)

    def __init__(self, first: Backend, new_backend: Callable[[], Backend]) -> None:
        self._backends, self._new_backend = [first], new_backend

    def prepare(self, steps: Steps, weights: Weights, threads: int) -> Any:
        """Get ready for an update. Returns the buffers of `kernel`."""
        self._weights = weights
        while len(self._backends) < threads:
            self._backends.append(self._new_backend())

    def run(self, passes: Passes, shard: int, thread: int) -> None:
        """Do one shard."""
        flags, steps, grad = passes.flags.tolist(), passes.context.steps, passes.grads[shard]
        std_grad = grad[passes.size - len(passes.context.log_std) : passes.size]
        context = passes.context._replace(std_grad=std_grad, sums=passes.sums[shard])
        obs = steps.final_obs if flags[ON_FINAL_OBS] else steps.obs
        rows = passes.order[passes.bounds[shard] : passes.bounds[shard + 1]]
        self._backends[thread].bind(self._weights.params, self._weights.scaling)
        work = obs, rows, flags[THEN], context, grad[: passes.size * flags[BACKWARD]]
        self._run(self._backends[thread], flags[ON_FINAL_OBS], *work)

    def _run(self, backend: Any, final: int, *work: Any) -> None:
        backend.run(*work)


class Mlps(NamedTuple):
    """The compiled MLP, with buffers for each thread."""

    mlp: Mlp
    tiles: Floats  # [thread, 2, unit, sample]
    spares: Floats
    scratches: Floats

    @classmethod
    def of(cls, mlp: Mlp, threads: int, old: "Mlps | None") -> "Mlps":
        """With the old buffers, if there are enough."""
        if old and len(old.tiles) >= threads:
            return old._replace(mlp=mlp)
        shapes = (2, *mlp.tile.shape), mlp.spare.shape, mlp.scratch.shape
        return cls(mlp, *(_for_each(threads, shape) for shape in shapes))


def _for_each(threads: int, shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    return aligned(threads, math.prod(shape), dtype).reshape(threads, *shape)


@kernel
def _own_mlp(mlps: Mlps, thread: int) -> Mlp:
    net, tile, deltas = mlps.mlp, mlps.tiles[thread, 0], mlps.tiles[thread, 1]
    spare, scratch = mlps.spares[thread], mlps.scratches[thread]
    return Mlp(
        net.layers,
        net.first_head,
        net.params,
        net.scaling,
        tile,
        deltas,
        spare,
        scratch,
        net.forward,
    )


@kernel
def _mlp_shard(given: tuple[Passes, Mlps], shard: int, thread: int) -> None:
    passes, mlps = given
    obs, rows, grad = shard_work(passes, shard)
    run(_own_mlp(mlps, thread), obs, rows, passes.flags[THEN], shard_context(passes, shard), grad)


class MlpRunner(Runner):
    """For the compiled MLP."""

    kernel = _mlp_shard
    _mlps: Mlps | None = None

    def prepare(self, steps: Steps, weights: Weights, threads: int) -> Mlps:
        backend: Any = self._backends[0]
        backend.bind(weights.params, weights.scaling)
        self._mlps = Mlps.of(backend.for_kernels(steps.obs), threads, self._mlps)
        return self._mlps


@kernel
def _shuffle_stretches(passes: Passes, firsts: Ints, stream: Stream) -> None:
    shuffle(firsts, stream)
    place = 0
    for first in firsts:
        row, end = first, GOES_ON
        while end == GOES_ON:
            end = passes.context.steps.ends[row]
            passes.order[place], passes.ends[place] = row, end
            place, row = place + 1, row + 1


class RecurrentRunner(Runner):
    """For a recurrent network whose encoder is PyTorch's."""

    reorder = _shuffle_stretches

    def prepare(self, steps: Steps, weights: Weights, threads: int) -> Any:
        super().prepare(steps, weights, threads)
        self.firsts, starts = first_rows(steps.ends), np.full(len(steps.ends), -1)
        starts[self.firsts] = np.arange(len(self.firsts))
        # A final observation is a stretch of one step, from the state that led to it.
        finals = Stretches(np.arange(len(steps.final_obs)), steps.final_states)
        self._known = Stretches(starts, steps.states), finals

    def _run(self, backend: Any, final: int, *work: Any) -> None:
        backend.run_stretches(*work, self._known[final])


class Recurrents(NamedTuple):
    """A compiled recurrent network. Each shard has the part of the tape where its rows lie."""

    core: Core
    encoders: Mlps
    decoders: Mlps
    known: tuple[Stretches, Stretches]  # of the steps, and of the final observations
    run: int  # the addresses of kernels
    keep_gates: int
    give_deltas: int


@kernel
def _recurrent_shard(given: tuple[Passes, Recurrents], shard: int, thread: int) -> None:
    passes, net = given
    obs, rows, grad = shard_work(passes, shard)
    whole, at, n, t = net.core, passes.bounds[shard], len(rows), net.core.tape
    gates, products = part(t.gates, at, n), part(t.products, at, n)
    tape = Tape(gates, products, part(t.before, at, n), part(t.after, at, n), part(t.slopes, at, n))
    encoder, decoder = _own_mlp(net.encoders, thread), _own_mlp(net.decoders, thread)
    core = Core(whole.gru, decoder, tape, whole.places, whole.counting, whole.zeros, whole.offset)
    for i in range(n):
        core.places[rows[i]] = i
    call(net.run, (encoder, obs, rows, net.keep_gates, core, part(grad, 0, 0)))
    known, context = net.known[passes.flags[ON_FINAL_OBS]], shard_context(passes, shard)
    through_time(core, known, rows, passes.flags[THEN], context, grad)
    if len(grad):
        call(net.run, (encoder, obs, rows, net.give_deltas, core, part(grad, 0, core.offset)))


class CompiledRecurrentRunner(RecurrentRunner):
    """For a recurrent network that is compiled throughout."""

    kernel = _recurrent_shard
    _net: Recurrents | None = None

    def prepare(self, steps: Steps, weights: Weights, threads: int) -> Recurrents:
        super().prepare(steps, weights, 1)
        backend: Any = self._backends[0]
        backend.bind(weights.params, weights.scaling)
        core, encoder = backend.core(len(steps.ends)), backend.encoder.for_kernels(steps.obs)
        old, examples = self._net, (encoder, steps.obs, core.counting, 0, core, weights.params)
        encoders = Mlps.of(encoder, threads, old.encoders if old else None)
        decoders = Mlps.of(core.decoder, threads, old.decoders if old else None)
        code = (old and old.run) or address_for(run, *examples), *backend.output_kernels(core)
        self._net = Recurrents(core, encoders, decoders, self._known, *code)
        return self._net


def runner_for(backend: Backend, new_backend: Callable[[], Backend]) -> Runner:
    """The fastest that can run this backend."""
    kind: type[Runner] = MlpRunner if isinstance(backend, CompiledBackend) else Runner
    if isinstance(backend, RecurrentBackend):
        compiled = isinstance(backend.encoder, CompiledBackend)
        kind = CompiledRecurrentRunner if compiled else RecurrentRunner
    return kind(backend, new_backend)
