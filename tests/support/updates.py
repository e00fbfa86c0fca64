"""One update of the real learner, set up so that its gradient can be read."""

import contextlib

import numpy as np
from msgspec.structs import replace

from yimpala.kernels.jit import kernel
from yimpala.kernels.randomness import named_stream
from yimpala.learner.losses import stages
from yimpala.learner.losses.actor_critic import Context
from yimpala.learner.losses.returns import Estimates, Trace
from yimpala.learner.policy_learner import PolicyLearner
from yimpala.learner.settings import Settings
from yimpala.learner.update.optimiser import Adam
from yimpala.learner.update.updater import Updater
from yimpala.policy.model import Model
from yimpala.policy.parts.base import unscaled
from yimpala.policy.weights import PolicyWeights
from yimpala.replay.buffer import Versioned
from yimpala.replay.sources import Batch, Draws
from yimpala.replay.transitions import Drawn

# Without momentum or clipping, Adam's first moment is the mean gradient.
STILL = {"lr": 0.0, "momentum": 0.0, "max_grad_norm": 1e9, "minibatches": 1}
SUMS = 16


def context_of(net, params, steps, settings, trace, groups):
    return Context(
        settings=settings.for_kernels(),
        trace=trace,
        steps=steps,
        estimates=Estimates.blank(steps.rewards),
        cuts=np.zeros(len(steps.final_obs), int),
        groups=np.array(groups, np.int64),
        heads=net.head.outputs,
        params=params,
        target_params=params,
        scalars=params[net.spans()["scalars"]],
        log_std=params[net.spans()["log_std"]],
    )


@kernel
def _weighed_outputs(context, rows, outputs, deltas, scratch):
    for j in range(len(outputs)):
        for i in range(len(rows)):
            deltas[j, i] = context.steps.actions[rows[i], j]


def gradient_of_weighed_outputs(net, params, scaling, steps, place=None, threads=2):
    """The gradient of the sum of the outputs, each times that column of `steps.actions`."""
    settings = Settings().model_copy(update=STILL)
    context = context_of(net, params, steps.for_kernels(), settings, Trace.of(settings, 1.0), [3])
    return gradient_of(_weighed_outputs, net, params, scaling, steps, context, place, threads)


def gradient_of(loss, net, params, scaling, steps, context, place=None, threads=2):
    """The gradient of a loss, summed over the steps."""
    settings = Settings().model_copy(update=STILL)
    adam = Adam.of(settings, params, np.zeros((2, net.size), "f"), 0, 0)
    program = [stages.descend(loss, shuffle=False)]
    with contextlib.closing(Updater(Model(net, place), threads, SUMS)) as updater:
        updater.run(program, settings, steps, context, scaling, adam, named_stream(0, 0), bool)
    return adam.moments[0] * len(steps)


def state_after(settings, net, spaces, params, steps, lengths=None, **targets):
    """After one gradient step, with rewards halved. Given `lengths`, the steps are transitions."""
    settings = settings.model_copy(update=STILL)
    with contextlib.closing(PolicyLearner(settings, net, spaces, seed=0, threads=2)) as learner:
        weights = PolicyWeights(0, params, unscaled(net.inputs), 0.5)
        state = replace(learner.first_state(), weights=weights, targets=targets)
        drawn, versions = Drawn(steps, lengths), np.zeros(len(steps), int)
        draws = None if lengths is None else Draws(versions, [(1, lambda: drawn)])
        return learner.update(state, Batch([Versioned(0, steps)], draws=draws), 0, lambda: False)
