"""Does shards of a recurrent network, which keep their stretches whole."""

from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Ints
from ....kernels.intrinsics import call, part
from ....kernels.jit import address_for, kernel
from ....kernels.randomness import Stream, shuffle
from ....policy.backends.gru import Tape
from ....policy.backends.mlp import run
from ....policy.backends.recurrent import Core, Stretches, through_time
from ....replay.columns import GOES_ON, first_rows
from ..program import ON_FINAL_OBS, THEN, Passes, shard_context, shard_work
from .base import Inputs, Runner
from .mlp import Mlps, own_mlp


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

    def prepare(self, inputs: Inputs, threads: int) -> Any:
        super().prepare(inputs, threads)
        steps = inputs.steps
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
    encoder, decoder = own_mlp(net.encoders, thread), own_mlp(net.decoders, thread)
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

    def prepare(self, inputs: Inputs, threads: int) -> Recurrents:
        super().prepare(inputs, 1)
        steps, weights = inputs.steps, inputs.weights
        backend: Any = self._backends[0]
        backend.bind(weights.params, weights.scaling)
        core, encoder = backend.core(len(steps.ends)), backend.encoder.for_kernels(steps.obs)
        old, examples = self._net, (encoder, steps.obs, core.counting, 0, core, weights.params)
        encoders = Mlps.of(encoder, threads, old.encoders if old else None)
        decoders = Mlps.of(core.decoder, threads, old.decoders if old else None)
        code = (old and old.run) or address_for(run, *examples), *backend.output_kernels(core)
        self._net = Recurrents(core, encoders, decoders, self._known, *code)
        return self._net
