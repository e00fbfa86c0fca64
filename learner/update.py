"""An update as one kernel: all stages, epochs, minibatches and steps, shared among a team."""

from typing import Any, NamedTuple

from ..core.arrays import Doubles, Floats, Ints
from ..kernels.intrinsics import call, nanoseconds, part
from ..kernels.jit import kernel
from ..kernels.randomness import Stream, shuffle
from ..kernels.team import closure, share
from ..policy.backends.mlp import Mlp, run
from ..replay.columns import CUT
from .losses import Context
from .optimiser import SHARDS, Adam, prepare
from .shards import split
from .stages import APPLY, BOOTSTRAP, DESCEND, DESCEND_SHUFFLED

# The entries of `Passes.flags`.
# STAGE and PASS are where the update has got to.
THEN, ON_FINAL_OBS, BACKWARD, FAILED, STAGE, PASS, FLAGS = range(7)
# Python handles signals only while it runs, so a long update returns to it this often.
_TURN_NANOSECONDS = 50_000_000


class Passes(NamedTuple):
    """A pass of the network over some rows, as its shards see it."""

    context: Context
    order: Ints  # of the rows
    bounds: Ints  # shard s takes order[bounds[s]:bounds[s + 1]]
    flags: Ints
    grads: Floats  # [shard, parameter]
    sums: Doubles  # [shard, term]
    size: int  # of the parameters


class Buffers(NamedTuple):
    """The compiled MLP, with buffers for each thread."""

    mlp: Mlp
    tiles: Floats  # [thread, 2, unit, sample]
    spares: Floats
    scratches: Floats


class Program(NamedTuple):
    """What an update is to do, and where the code for it is."""

    stages: Ints  # a row each: its kind, its kernel's address, and the shards of one of its passes
    epochs: int
    minibatches: Ints  # room for their bounds
    stream: Stream  # for shuffling
    shard: int  # the address of `mlp_shard`, or 0
    callback: int  # else a TASK, for a backend that runs in Python
    gather: int
    step: int


@kernel
def shard_context(passes: Passes, shard: int) -> Context:
    """The context with the shard's own places for its sums."""
    c = passes.context
    std_grad = part(passes.grads[shard], passes.size - len(c.log_std), len(c.log_std))
    return Context(
        c.settings,
        c.trace,
        c.steps,
        c.estimates,
        c.cuts,
        c.groups,
        c.heads,
        c.log_std,
        std_grad,
        passes.sums[shard],
    )


@kernel
def mlp_shard(given: tuple[Passes, Buffers], shard: int, thread: int) -> None:
    """One shard of a pass, in this thread's buffers."""
    passes, (net, tiles, spares, scratches) = given
    tile, deltas, spare, scratch = (
        tiles[thread, 0],
        tiles[thread, 1],
        spares[thread],
        scratches[thread],
    )
    mlp = Mlp(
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
    flags, bounds, steps = passes.flags, passes.bounds, passes.context.steps
    obs = steps.final_obs if flags[ON_FINAL_OBS] else steps.obs
    rows = part(passes.order, bounds[shard], bounds[shard + 1] - bounds[shard])
    grad = part(passes.grads[shard], 0, passes.size * flags[BACKWARD])
    run(mlp, obs, rows, flags[THEN], shard_context(passes, shard), grad)


@kernel
def update(program: Program, passes: Passes, buffers: Any, adam: Adam, board: Ints) -> bool:
    """Go on through the stages for a turn. Returns whether all are done."""
    context, flags, order, bounds = passes.context, passes.flags, passes.order, program.minibatches
    shard = closure(program.shard, (passes, buffers)) if program.shard else (program.callback, 0)
    gathering, stepping = closure(program.gather, adam), closure(program.step, adam)
    found = 0
    for row in range(0 if flags[PASS] else len(order)):
        if context.steps.ends[row] == CUT:
            context.cuts[found] = row
            found += 1
    stages, deadline = program.stages, nanoseconds() + _TURN_NANOSECONDS
    for stage in range(flags[STAGE], len(stages)):
        kind, shards = stages[stage, 0], stages[stage, 2]
        if kind == APPLY:
            call(stages[stage, 1], (context,))
            continue
        descends, final = kind >= DESCEND, kind == BOOTSTRAP
        flags[THEN], flags[ON_FINAL_OBS], flags[BACKWARD] = stages[stage, 1], final, descends
        rows = len(context.cuts) if final else len(order)
        ends = part(context.steps.ends, 0, 0 if final or kind == DESCEND_SHUFFLED else rows)
        for i in range(0 if flags[PASS] else rows):
            order[i] = i
        minibatches = split(0, rows, len(bounds) - 1 if descends else 1, ends, bounds)
        while minibatches and flags[PASS] // minibatches < (program.epochs if descends else 1):
            k = flags[PASS] % minibatches
            if kind == DESCEND_SHUFFLED and k == 0:
                shuffle(order, program.stream)
            count = split(bounds[k], bounds[k + 1], shards, ends, passes.bounds)
            share(board, shard, count)
            if descends:
                adam.state[SHARDS] = count
                share(board, gathering, len(adam.squares))
                prepare(adam, bounds[k + 1] - bounds[k])
                share(board, stepping, len(adam.squares))
            flags[STAGE], flags[PASS] = stage, flags[PASS] + 1
            if flags[FAILED] or nanoseconds() > deadline:
                return False
        flags[PASS] = 0
    return True
