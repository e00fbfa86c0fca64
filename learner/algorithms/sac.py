"""Soft actor-critic with a learnt temperature (Haarnoja et al. 2018, arXiv:1812.05905).

The three losses have parameters of their own, so one gradient step serves them all.
"""

import math

import numpy as np

from ...core.arrays import Floats, Ints
from ...kernels.intrinsics import call, move, part
from ...kernels.jit import kernel
from ...kernels.products import padded
from ...policy.backends.mlp import Mlp
from ...policy.squashed import squash, squash_gradient
from ...replay.columns import TERMINATED
from .. import stages
from ..losses import ENTROPY, POLICY, VALUE, Context
from ..settings import Settings
from ..update.runners.twin import Twins
from . import Algorithm

f32 = np.float32
_NEXT, _NOW = range(2)


@kernel
def loss(context: Context, rows: Ints, nets: Twins, grad: Floats) -> None:
    """Add the gradients of consecutive rows. The critics' inputs are set in the first's tile."""
    temperature = f32(context.settings.entropy_cost * math.exp(nets.shared.log_temperature[0]))
    call(nets.actor.forward, (nets.actor, nets.shared.next_obs, rows))
    _soft_targets(context, rows, nets, temperature)
    call(nets.actor.forward, (nets.actor, context.steps.obs, rows))
    _critic_gradient(context, rows, nets, grad)
    _actor_gradient(context, rows, nets, temperature, grad)


@kernel
def _soft_targets(context: Context, rows: Ints, nets: Twins, temperature: np.float32) -> None:
    """Equations 3 and 6: the reward, and the soft value of what follows unless it terminated."""
    _draw(nets, rows, _NEXT)
    log_probs, steps, trace = nets.actor.scratch[0], context.steps, context.trace
    first, second = _values(nets, nets.targets, rows)
    for i, row in enumerate(rows):
        soft = min(first[i], second[i]) - temperature * log_probs[i]
        following = 0 if steps.ends[row] == TERMINATED else trace.gamma * soft
        context.estimates.targets[row] = steps.rewards[row] * trace.reward_scale + following


@kernel
def _critic_gradient(context: Context, rows: Ints, nets: Twins, grad: Floats) -> None:
    """Equation 5: half the squared error of each critic, on the actions that were taken."""
    actions, start = context.steps.actions, len(nets.actor.params)
    for j in range(context.heads):
        for i, row in enumerate(rows):
            nets.critics[0].tile[context.steps.obs.shape[1] + j, i] = actions[row, j]
    values = _values(nets, nets.critics, rows)
    for k in range(2):
        critic, squares = nets.critics[k], 0.0
        for i, row in enumerate(rows):
            context.estimates.values[row] = values[k][i]
            error = values[k][i] - context.estimates.targets[row]
            critic.deltas[critic.first_head, i] = error
            squares += error * error
        context.sums[VALUE] += 0.25 * squares
        size = len(critic.params)
        call(nets.shared.backward, (critic, len(rows), part(grad, start + k * size, size)))


@kernel
def _actor_gradient(
    context: Context, rows: Ints, nets: Twins, temperature: np.float32, grad: Floats
) -> None:
    """Equation 9, through the lower critic, and 18 with a target entropy of -1 for each part."""
    actor, shared, critics, n = nets.actor, nets.shared, nets.critics, len(rows)
    parts, inputs = context.heads, context.steps.obs.shape[1]
    _draw(nets, rows, _NOW)
    log_probs, (first, second) = actor.scratch[0], _values(nets, critics, rows)
    entropy = value = 0.0
    for i in range(n):
        by_first = f32(-1) if first[i] <= second[i] else f32(0)
        critics[0].deltas[critics[0].first_head, i] = by_first
        critics[1].deltas[critics[1].first_head, i] = f32(-1) - by_first
        entropy, value = entropy - log_probs[i], value + min(first[i], second[i])
    for k in range(2):
        call(shared.input_gradient, (critics[k], n, inputs, shared.zeros))
    for j in range(parts):
        mean, spread = actor.first_head + j, actor.first_head + parts + j
        noise, actions = part(shared.noise[_NOW, j], rows[0], n), critics[0].tile[inputs + j]
        for i in range(n):
            slope = critics[0].deltas[inputs + j, i] + critics[1].deltas[inputs + j, i]
            actor.deltas[mean, i], actor.deltas[spread, i] = squash_gradient(
                actions[i], actor.tile[spread, i], noise[i], slope, temperature
            )
    call(shared.backward, (actor, n, grad))
    grad[len(grad) - 1] += entropy + n * parts
    context.sums[POLICY] -= value + temperature * entropy
    context.sums[ENTROPY] += entropy


@kernel
def _draw(nets: Twins, rows: Ints, which: int) -> None:
    """Give the critics an action from the actor's outputs. Its scratch gets the log-densities."""
    actor, noise, n = nets.actor, nets.shared.noise[which], len(rows)
    log_probs, parts, inputs = actor.scratch[0], len(noise), actor.scaling.shape[1]
    for i in range(n):
        log_probs[i] = 0
    for j in range(parts):
        means, spreads = actor.tile[actor.first_head + j], actor.tile[actor.first_head + parts + j]
        own, actions = part(noise[j], rows[0], n), nets.critics[0].tile[inputs + j]
        for i in range(n):
            actions[i], log_density = squash(means[i], spreads[i], own[i])
            log_probs[i] += log_density


@kernel
def _values(nets: Twins, pair: tuple[Mlp, Mlp], rows: Ints) -> tuple[Floats, Floats]:
    """Each critic's, of the actor's normalised observations and the action in the first's tile."""
    n, inputs = padded(len(rows)), nets.actor.scaling.shape[1]
    for k in range(2):
        for j in range(pair[k].scaling.shape[1]):
            source = nets.actor.tile if j < inputs else pair[0].tile
            move(pair[k].tile[j], part(source[j], 0, n))
        call(pair[k].forward, (pair[k], nets.shared.no_obs, rows))
    return pair[0].tile[pair[0].first_head], pair[1].tile[pair[1].first_head]


def _figures(settings: Settings, params: Floats) -> dict[str, float | None]:
    return {"mean_rho": None, "temperature": settings.entropy_cost * math.exp(params[-1])}


ALGORITHM = Algorithm(
    [stages.descend(loss, shuffle=False)],
    options=("replay_ratio", "sample_size", "warmup", "tau"),
    off_policy=True,
    figures=_figures,
)
