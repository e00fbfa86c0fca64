"""The adaptive actor-critic's loss. Its policy gradient is in units of a typical advantage."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...kernels.elementary import exp, log
from ...kernels.jit import kernel
from ...policy.heads.distributions import LOG_PROBS, WEIGHTS
from ..losses import actor_critic
from ..losses.actor_critic import Context
from ..losses.returns import retrace_advantages, td_error

f32 = np.float32
# The further weight of the entropy in a state that has none. It is 0 at the floor.
_FLOOR_COST = f32(0.5)
# The pull on a mean that lies one standard deviation beyond a bound.
_BOUND_COST = f32(0.1)
# The anchor lets go of an action whose log-probability has fallen much further than this.
_ANCHOR_REACH = f32(3)
_LEAST_LOG_PROB = f32(-80)  # below this, an exponential would be subnormal
_ILLEGAL = f32(-1e29)


class Quantities(NamedTuple):
    """What is known of each number of the Box actions, in the policy's units."""

    low: Floats
    high: Floats
    origin: Floats  # the value nearest to the environment's 0, about which a gain stretches

    @property
    def have_room(self) -> bool:
        """Whether any has an open or a very wide range. All others lie between -1 and 1."""
        return bool((self.low < -1).any() or (self.high > 1).any())


class Tuning(NamedTuple):
    """The constants of one update, which the loss finds as `context.own`."""

    scales: Floats  # of each row's advantage
    lam: float  # of the advantages
    entropy_cost: float
    entropy_floor: float  # as a share of the most that a choice can have
    barrier: float  # the pull towards equal chances
    anchor: float  # the pull towards the policies that acted
    widest: float  # the standard deviation up to which a Gaussian gets the entropy bonus
    quantities: Quantities
    later: Floats  # [fresh row, output]: the loss writes the gradients that `Delays` tests


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """L = -(rho A / scale + anchor (1 - rho)) log pi - entropy terms + the critic's loss

    The anchor raises actions that have become less likely than when they were taken, so the policy
    cannot run ahead of what its data can tell.
    """
    own, start, estimates = context.own, rows[0], context.estimates
    _apply_gains(context, len(rows), outputs)
    actor_critic.compute_targets(context, rows, outputs, deltas, scratch)
    _keep_later_gradients(context, rows, outputs)
    retrace_advantages(context.trace, context.steps, estimates, start, start + len(rows), own.lam)
    weights = scratch[WEIGHTS]
    actor_critic.weigh_by_advantage(context, rows, weights)
    for i in range(len(rows)):
        row = rows[i]
        distance = (estimates.reference[row] - context.steps.log_probs[row]) / _ANCHOR_REACH
        pull = (1 - estimates.rhos[row]) / (1 + distance * distance)
        weights[i] = weights[i] * own.scales[row] + own.anchor * pull
    actor_critic.policy_gradient(context, rows, outputs, deltas, scratch)
    _explore_choices(context, len(rows), outputs, deltas, scratch)
    _explore_quantities(context, len(rows), outputs, deltas)
    _gains_gradient(context, len(rows), outputs, deltas)
    actor_critic.value_gradient(context, rows, outputs, deltas)


@kernel
def _keep_later_gradients(context: Context, rows: Ints, outputs: Floats) -> None:
    """later = rho (A - delta) d(log pi)/d(output), where A is still V-trace's advantage

    by logit j:  [action = j] - p[j];  by a mean, times its std:  (action - mean) / std
    """
    own, steps, estimates = context.own, context.steps, context.estimates
    for i in range(min(len(rows), len(own.later) - rows[0])):
        row, later, head = rows[i], own.later[rows[i]], 0
        tail = estimates.advantages[row] - td_error(context.trace, steps, estimates, row)
        tail *= estimates.rhos[row] * own.scales[row]
        for j in range(len(later)):
            later[j] = 0
        for choice, size in enumerate(context.groups):
            for j in range(size):
                chance = exp(max(outputs[head + j, i], _LEAST_LOG_PROB))
                later[(head + j) % len(later)] += tail * (
                    (steps.actions[row, choice] == j) - chance
                )
            head += size
        for dim, log_std in enumerate(context.log_std):
            noise = steps.actions[row, len(context.groups) + dim] - outputs[head + dim, i]
            later[(head + dim) % len(later)] += tail * noise * exp(-log_std)


@kernel
def _explore_choices(
    context: Context, n: int, outputs: Floats, deltas: Floats, scratch: Floats
) -> None:
    """Add the gradient of -c H + barrier KL(uniform || p) for each choice.

    by logit j:  c p[j] (log p[j] + H) + barrier (p[j] - 1 / options)
    c = entropy_cost + _FLOOR_COST max(1 - H / floor, 0), where floor = entropy_floor log(options)

    The entropy's gradient vanishes with p[j]. The barrier's does not, so it revives an option that
    was given up before the critic knew its worth.
    """
    entropy, options, barrier = scratch[WEIGHTS], scratch[LOG_PROBS], f32(context.own.barrier)
    base, share, first = f32(context.own.entropy_cost), f32(context.own.entropy_floor), 0
    for size in context.groups:
        for i in range(n):
            entropy[i] = options[i] = 0
        for j in range(first, first + size):
            head = outputs[j]
            for i in range(n):
                entropy[i] -= exp(max(head[i], _LEAST_LOG_PROB)) * max(head[i], _LEAST_LOG_PROB)
                options[i] += f32(1) if head[i] > _ILLEGAL else f32(0)
        for j in range(first, first + size):
            head, delta = outputs[j], deltas[j]
            for i in range(n):
                floor = share * log(options[i]) + f32(1e-9)
                cost = base + _FLOOR_COST * max(f32(1) - entropy[i] / floor, f32(0))
                chance = f32(0) if head[i] < _LEAST_LOG_PROB else exp(head[i])
                equal = f32(1) / options[i] if head[i] > _ILLEGAL else f32(0)
                delta[i] += cost * chance * (head[i] + entropy[i]) + barrier * (chance - equal)
        first += size


@kernel
def _explore_quantities(context: Context, n: int, outputs: Floats, deltas: Floats) -> None:
    """Add the gradients that keep a Gaussian from narrowing early, or sticking beyond a bound.

    by log std:  -entropy_cost, while std < widest max(|mean|, 1)
    by a mean:   _BOUND_COST (mean - clip(mean)) / std
    """
    own, log_std, stds = context.own, context.log_std, len(context.log_std)
    for dim in range(stds):
        head, std, narrow = context.heads - stds + dim, math.exp(log_std[dim]), 0
        low, high = own.quantities.low[dim], own.quantities.high[dim]
        for i in range(n):
            mean = outputs[head, i]
            within = min(max(mean, low), high)
            deltas[head, i] += _BOUND_COST * (mean - within) / std
            narrow += std < own.widest * max(abs(within), 1)
        context.grad[len(context.grad) - stds + dim] -= own.entropy_cost * narrow


@kernel
def _apply_gains(context: Context, n: int, outputs: Floats) -> None:
    """mean = origin + exp(g) (output - origin), where the g are `context.scalars`"""
    for dim in range(len(context.scalars)):
        means = outputs[context.heads - len(context.scalars) + dim]
        gain, origin = f32(math.exp(context.scalars[dim])), context.own.quantities.origin[dim]
        for i in range(n):
            means[i] = origin + gain * (means[i] - origin)


@kernel
def _gains_gradient(context: Context, n: int, outputs: Floats, deltas: Floats) -> None:
    """dL/dg = dL/d(mean) (mean - origin),  dL/d(output) = dL/d(mean) exp(g)"""
    grad = actor_critic.scalar_grad(context)
    for dim in range(len(grad)):
        head = context.heads - len(grad) + dim
        gain, origin = f32(math.exp(context.scalars[dim])), context.own.quantities.origin[dim]
        for i in range(n):
            grad[dim] += deltas[head, i] * (outputs[head, i] - origin)
            deltas[head, i] *= gain
