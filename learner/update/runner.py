"""Does the shards of an update on any network, by linking up its parts."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints
from ...kernels.intrinsics import call, part
from ...kernels.jit import Kernel, address_for, kernel
from ...policy.model import Model
from ...policy.parts.links import Link, LinkContext, Work
from ...replay.columns import Steps, first_rows
from ..losses.actor_critic import Context
from ..losses.critics import Critics
from ..losses.stages import Ahead
from .program import BACKWARD, ON_FINAL_OBS, ON_OUTPUTS, STEP, Passes, work_of

_NO_ROWS, _TILE = np.zeros(0, np.int64), np.zeros((0, 0), np.float32)
_FEWEST_ROWS = 48


class Runner:
    """Takes shards through a network: in one kernel, unless its first part runs in Python."""

    def __init__(self, model: Model) -> None:
        self._model, self._addresses = model, dict[Any, int]()
        network, self._scaling = model.network, np.zeros(0)
        self.recurrent, self.firsts = bool(network.state_size), _NO_ROWS
        # A GRU or a critic costs enough to make the fewest rows worth a thread.
        is_expensive = not network.module and (self.recurrent or network.critics)
        self.shard_rows = _FEWEST_ROWS if is_expensive else model.parts[0].shard_rows

    def prepare(
        self, steps: Steps, scaling: Doubles, context: Context, threads: int, ahead: Sequence[Ahead]
    ) -> tuple[Context, Any, Any]:
        """Link the network's parts up for one update.

        Returns the context with its critics and next observations, the kernel that does a shard,
        and that kernel's buffers. The last two are None if shards run in Python.
        """
        model = self._model
        if scaling is not self._scaling:  # links take the parameters from their work
            model.bind(context.params, scaling)
            self._scaling = scaling
        if self.recurrent:
            self.firsts = first_rows(steps.ends)
        work = Work(
            steps.obs,
            _NO_ROWS,
            start=0,
            thread=0,
            final=0,
            on_outputs=0,
            context=context,
            params=context.params,
            grad=context.grad,
        )
        states = steps.states, steps.final_states
        update = LinkContext(work, threads, self.firsts, states, self.address)
        if model.critics or ahead:
            critics = Critics.of(model, update) if model.critics else ()
            context = context._replace(critics=critics, next_obs=steps.next_obs())
            update = update._replace(work=work._replace(context=context))
        link = None
        for backend, offset in reversed(list(zip(model.parts, model.offsets, strict=False))):
            link = backend.link(update, offset, update.rest(link) if link else None)
        assert link
        self._looks = [(self.output_address(a.kernel, context), a.with_targets) for a in ahead]
        if ahead and isinstance(link.function, Kernel):
            code = self.address(link.function, link.buffers, update.work)
            looks = np.array(self._looks, np.int64)
            link = Link(_looking_ahead, _LookAhead(code, link.buffers, looks))
        self._link = link
        if isinstance(link.function, Kernel):
            return context, _shard_kernel(link.function), link.buffers
        return context, None, None

    def address(self, function: Any, *examples: Any) -> int:
        """The address of a kernel, for arguments like these. A run gives each only one kind."""
        if not self._addresses.get(function):
            self._addresses[function] = address_for(function, *examples)
        return self._addresses[function]

    def output_address(self, function: Any, context: Context) -> int:
        """The address of an `OutputKernel`."""
        return self.address(function, context, _NO_ROWS, _TILE, _TILE, _TILE)

    def run(self, passes: Passes, shard: int, thread: int) -> None:
        """Do one shard from Python, with the same `Work` that `work_of` gives a kernel."""
        flags, (start, stop) = passes.flags.tolist(), passes.bounds[shard : shard + 2].tolist()
        steps, params, final = passes.context.steps, passes.context.params, flags[ON_FINAL_OBS]
        grad: Floats = passes.grads[shard, : len(params) * flags[BACKWARD]]
        grad.fill(0)
        context = passes.context._replace(
            step=flags[STEP], thread=thread, grad=grad, sums=passes.sums[shard]
        )
        obs, rows = steps.final_obs if final else steps.obs, passes.order[start:stop]
        work = Work(obs, rows, start, thread, final, flags[ON_OUTPUTS], context, params, grad)
        for code, with_targets in self._looks if len(grad) else ():  # as `_looking_ahead` does
            early = work._replace(obs=context.next_obs, final=0, on_outputs=code, grad=grad[:0])
            early = early._replace(params=context.target_params if with_targets else params)
            self._link.function(self._link.buffers, early)
        self._link.function(self._link.buffers, work)


@functools.cache
def _shard_kernel(first_link: Any) -> Any:
    """Make the kernel that does one shard of a network with this first link."""

    @kernel
    def do_shard(given: tuple[Passes, Any], shard: int, thread: int) -> None:
        passes, buffers = given
        first_link(buffers, work_of(passes, shard, thread))

    return do_shard


class _LookAhead(NamedTuple):
    """The buffers of `_looking_ahead`."""

    code: int  # of the network's first link
    buffers: Any
    looks: Ints  # a row for each: its kernel's address, and 1 if it takes the target weights


@kernel
def _looking_ahead(ahead: _LookAhead, work: Work) -> None:
    """A link that runs each `Ahead` kernel on the next observations, and then the shard itself."""
    context, rows, no_grad = work.context, work.rows, part(work.grad, 0, 0)
    for look in range(len(ahead.looks) if len(work.grad) else 0):
        code, with_targets = ahead.looks[look, 0], ahead.looks[look, 1]
        params = context.target_params if with_targets else work.params
        early = Work(
            context.next_obs, rows, work.start, work.thread, 0, code, context, params, no_grad
        )
        call(ahead.code, (ahead.buffers, early))
    call(ahead.code, (ahead.buffers, work))
