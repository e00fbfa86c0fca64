"""An update as one kernel: all stages, epochs, minibatches and steps, shared among a team."""

from typing import Any, NamedTuple

from ...core.arrays import Bytes, Doubles, Floats, Ints
from ...kernels.intrinsics import call, nanoseconds, part
from ...kernels.jit import kernel
from ...kernels.randomness import Stream, shuffle
from ...kernels.team import closure, share
from ...policy.parts.links import Work
from ...replay.columns import CUT
from ..losses.actor_critic import Context
from ..losses.stages import APPLY, BOOTSTRAP, DESCEND, DESCEND_SHUFFLED
from .optimiser import SHARDS, STEPS, Adam, prepare
from .shards import SHARD_UNIT, split

# The entries of `Passes.flags`. The first three describe the present pass. STAGE and PASS are where
# the update has got to, MINIBATCHES counts this epoch's, and STEP the run's gradient steps.
ON_OUTPUTS, ON_FINAL_OBS, BACKWARD, FAILED, STAGE, PASS, MINIBATCHES, STEP, FLAGS = range(9)
# The columns of `Program.stages`: the kind, the kernel's address, and the shards of one pass.
_KIND, _KERNEL, _SHARDS = range(3)


class Passes(NamedTuple):
    """A pass of the network over some rows, as its shards see it."""

    context: Context
    order: Ints  # the rows, in the order in which they are taken
    ends: Bytes  # `steps.ends` in that order
    bounds: Ints  # shard s takes order[bounds[s]:bounds[s + 1]]
    flags: Ints
    grads: Floats  # [shard, parameter]
    sums: Doubles  # [shard, term]


class Program(NamedTuple):
    """What an update is to do, and where the code for it is."""

    stages: Ints  # a row for each
    epochs: int
    minibatches: Ints  # room for their bounds
    stream: Stream  # for shuffling
    firsts: Ints  # the stretches' first rows
    reorder: int  # the address of a kernel that shuffles whole stretches, or 0
    shard: int  # the address of a kernel that does one shard, or 0
    callback: int  # the TASK that does a shard instead, for a backend that runs in Python
    gather: int  # the addresses of the optimiser's two passes
    step: int


@kernel
def work_of(passes: Passes, shard: int, thread: int) -> Work:
    """The `Work` of one shard of a pass, with the shard's gradient set to zero."""
    c, flags, start = passes.context, passes.flags, passes.bounds[shard]
    grad = part(passes.grads[shard], 0, len(c.params) * flags[BACKWARD])
    for i in range(len(grad)):
        grad[i] = 0
    context = Context(
        c.settings, c.trace, c.steps, c.estimates, c.cuts, c.groups, c.heads, c.params,
        c.target_params, c.scalars, c.log_std, c.further, c.own, c.next_obs, c.critics,
        flags[STEP], thread, grad, passes.sums[shard],
    )  # fmt: skip
    obs = c.steps.final_obs if flags[ON_FINAL_OBS] else c.steps.obs
    rows = part(passes.order, start, passes.bounds[shard + 1] - start)
    final, on_outputs = flags[ON_FINAL_OBS], flags[ON_OUTPUTS]
    return Work(obs, rows, start, thread, final, on_outputs, context, c.params, grad)


@kernel
def update(
    program: Program, passes: Passes, buffers: Any, adam: Adam, board: Ints, deadline: int
) -> bool:
    """Go on through the stages until the `deadline`, in nanoseconds. Returns whether all are done.

    `passes.flags` keeps the place for the next call. Each pass is split into shards, which the
    team's threads take from the `board`.
    """
    context, flags, order, bounds = passes.context, passes.flags, passes.order, program.minibatches
    shard = closure(program.shard, (passes, buffers)) if program.shard else (program.callback, 0)
    gathering, stepping = closure(program.gather, adam), closure(program.step, adam)
    found = 0
    for row in range(0 if flags[PASS] else len(order)):  # unless it is in the middle of a stage
        if context.steps.ends[row] == CUT:
            context.cuts[found] = row
            found += 1
    stages = program.stages
    for stage in range(flags[STAGE], len(stages)):
        kind, shards = stages[stage, _KIND], stages[stage, _SHARDS]
        if kind == APPLY:
            call(stages[stage, _KERNEL], (context,))
            continue
        descends, final = kind >= DESCEND, kind == BOOTSTRAP
        flags[ON_OUTPUTS] = stages[stage, _KERNEL]
        flags[ON_FINAL_OBS], flags[BACKWARD] = final, descends
        rows = len(context.cuts) if final else len(order)
        may_split = final or (kind == DESCEND_SHUFFLED and not program.reorder)
        ends = part(passes.ends, 0, 0 if may_split else rows)
        for i in range(0 if flags[PASS] else rows):
            order[i], passes.ends[i] = i, context.steps.ends[i]
        most = len(bounds) - 1 if descends else 1
        while rows and flags[PASS] // most < (program.epochs if descends else 1):
            k = flags[PASS] % most
            if k == 0:
                if kind == DESCEND_SHUFFLED and program.reorder:
                    call(program.reorder, (passes, program.firsts, program.stream))
                elif kind == DESCEND_SHUFFLED:
                    shuffle(order, program.stream)
                flags[MINIBATCHES] = split(0, rows, most, 1, ends, bounds)
            if k < flags[MINIBATCHES]:  # whole stretches may make fewer
                count = split(bounds[k], bounds[k + 1], shards, SHARD_UNIT, ends, passes.bounds)
                flags[STEP] = int(adam.state[STEPS])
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
