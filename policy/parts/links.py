"""How parts train as a chain. Each goes forward, calls the rest, and then goes backward."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints, Observations, aligned
from ...kernels.intrinsics import call, part
from ...kernels.jit import kernel


class Work(NamedTuple):
    """What a link needs in order to take one shard of an update through the network."""

    obs: Observations
    rows: Ints  # of `obs`
    start: int  # the place of its first row on a tape
    thread: int
    final: int  # 1 if `obs` are the final observations
    on_outputs: int  # the address of an `OutputKernel`
    context: Any  # for that kernel
    params: Floats  # of the whole network
    grad: Floats  # to add to. If it is empty, there is no backward pass.


class Tape(NamedTuple):
    """The inputs of a part that follows another, and the gradient by them, as `[place, unit]`."""

    values: Floats
    slopes: Floats
    places: Ints  # for each row of the batch, its place on the tape

    @classmethod
    def empty(cls, rows: int, units: int) -> "Tape":
        """A blank tape with room for this many rows."""
        return cls(aligned(rows, units), aligned(rows, units), np.zeros(rows, np.int64))


class Link(NamedTuple):
    """A part, ready to be run as `function(buffers, work)`."""

    function: Any  # a kernel or, for the first part, a Python function
    buffers: Any
    tape: Tape | None = None


class Rest(NamedTuple):
    """The parts that follow a part in the chain, in the form in which its kernel calls them."""

    code: int  # the address of the next link's kernel
    buffers: Any
    tape: Tape
    write_outputs: int  # the addresses of two `OutputKernel`s, whose context is the tape
    read_slopes: int


class LinkContext(NamedTuple):
    """What a part must know of an update to make its link."""

    work: Work  # an example of a shard's, with all observations of the update
    threads: int
    firsts: Ints  # the row at which each stretch begins
    states: tuple[Floats, Floats]  # before each stretch, and before each final observation
    address: Callable[..., int]  # address(kernel, *example_arguments)

    def rest(self, link: Link) -> Rest:
        """Convert a link to the form in which the link before it calls it."""
        assert link.tape
        examples = link.tape, self.work.rows, *[link.tape.values] * 3
        write, read = (self.address(x, *examples) for x in (_write_outputs, _read_slopes))
        code = self.address(link.function, link.buffers, self.work)
        return Rest(code, link.buffers, link.tape, write, read)

    def run_address(self, run: Any, own: Any, rest: Rest | None) -> int:
        """The address of a part's `run` kernel, for `run_part`, on buffers like `own`."""
        work = self.work
        context = rest.tape if rest else work.context
        return self.address(run, own, work.obs, work.rows, 0, context, work.grad)


@kernel
def fill_outputs(
    own: Any, tile: int, tile_outputs: Floats, obs: Observations, rows: Ints, out: Floats
) -> None:
    """Run an MLP or a CNN forward on `obs[rows]`, and write its outputs to `out[output, sample]`.

    `own.forward` takes `tile` samples at a time, and leaves their outputs in `tile_outputs`.
    """
    for start in range(0, len(rows), tile):
        some = part(rows, start, min(len(rows) - start, tile))
        call(own.forward, (own, obs, some))
        for j in range(len(out)):
            for i in range(len(some)):
                out[j, start + i] = tile_outputs[j, i]


@kernel
def run_part(run: int, own: Any, work: Work, rest: Rest | None) -> None:
    """Take a part that works in tiles, and any `rest`, through a shard.

    `run(own, obs, rows, on_outputs, context, grad)` is the part's kernel, and `own` this thread's
    buffers. The tiles are gone when the rest returns, so the backward pass goes forward again.
    """
    if rest is None:
        call(run, (own, work.obs, work.rows, work.on_outputs, work.context, work.grad))
        return
    for i in range(len(work.rows)):
        rest.tape.places[work.rows[i]] = work.start + i
    call(run, (own, work.obs, work.rows, rest.write_outputs, rest.tape, part(work.grad, 0, 0)))
    call(rest.code, (rest.buffers, work))
    if len(work.grad):
        call(run, (own, work.obs, work.rows, rest.read_slopes, rest.tape, work.grad))


@kernel
def _write_outputs(
    tape: Tape, rows: Ints, outputs: Floats, _deltas: Floats, _scratch: Floats
) -> None:
    """Copy a part's outputs to the next part's tape."""
    for i in range(len(rows)):
        values = tape.values[tape.places[rows[i]]]
        for j in range(len(values)):
            values[j] = outputs[j, i]


@kernel
def _read_slopes(
    tape: Tape, rows: Ints, _outputs: Floats, deltas: Floats, _scratch: Floats
) -> None:
    """Copy the gradient by a part's outputs from the next part's tape."""
    for i in range(len(rows)):
        slopes = tape.slopes[tape.places[rows[i]]]
        for j in range(len(slopes)):
            deltas[j, i] = slopes[j]
