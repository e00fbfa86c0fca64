"""Soft actor-critic with a learnt temperature (Haarnoja et al. 2018, arXiv:1812.05905).

The three losses have parameters of their own, so one gradient step serves them all.
Layer normalisation keeps the critics' values from running away (Ball et al. 2023), which lets
them learn faster, from target weights that follow more closely.
"""

import math
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.options import Count, Group, Real
from ...kernels.intrinsics import part
from ...kernels.jit import kernel
from ...kernels.randomness import Stream
from ...policy.heads.distributions import LOG_PROBS
from ...policy.heads.squashed import Squashed, squash, squash_gradient
from ...policy.layers.layer_norm import normalised
from ...policy.network import Blueprint, Network
from ...policy.spaces import Space
from ...replay.columns import Steps
from ..algorithm import OffPolicy
from ..losses import critics, stages
from ..losses.actor_critic import ENTROPY, POLICY_LOSS, Context, scalar_grad

f32 = np.float32
_NEXT, _NOW = range(2)
_LOG_TEMPERATURE = 0  # among the network's scalars; relative to `entropy_cost`


class Options:
    """The options that only SAC has. They join `Settings`."""

    target_entropy: Real = Group.OFF_POLICY(
        -1.0,
        "The entropy that SAC's temperature aims for, for each number of an action.",
        per_algorithm=True,
        since=4,
    )
    n_step: Count = Group.OFF_POLICY(
        1,
        "The most rewards in one of SAC's targets.",
        le=100,
        per_algorithm=True,
        since=4,
    )
    layer_norm: bool = Group.NETWORK(
        False,
        "Normalise each hidden layer before its activation. SAC's own default is on.",
        per_algorithm=True,
        since=4,
        inherited="network",
    )


class Own(NamedTuple):
    """What the kernels of one update share."""

    noise: Floats  # standard normal: [for the next or for this observation, dimension, row]
    discounts: Floats  # of each row's next value, for the steps after its first


@kernel
def soft_targets(context: Context, rows: Ints, outputs: Floats, _: Floats, scratch: Floats) -> None:
    """Equations 3 and 6, for n steps: rewards + gamma^n (min Q(next, a) - temperature log pi(a))"""
    log_probs, temperature = scratch[LOG_PROBS], _temperature(context)
    _draw(context, rows, outputs, _NEXT, log_probs)
    critics.evaluate_targets(context, rows)
    first, second = critics.values(context, 0), critics.values(context, 1)
    for i, row in enumerate(rows):
        value = min(first[i], second[i]) - temperature * log_probs[i]
        critics.set_target(context, row, context.own.discounts[row] * value)


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """The three losses, where a is drawn from the policy, and H is the target entropy.

    Critics, equation 5:       (Q - target)^2 / 2
    Policy, equation 9:        temperature log pi(a) - min Q(a), so dL/dQ = -1 for the lower critic
    Temperature, equation 18:  -log(temperature) (log pi(a) + H)
    """
    critics.fit(context, rows)
    log_probs, temperature, n = scratch[LOG_PROBS], _temperature(context), len(rows)
    _draw(context, rows, outputs, _NOW, log_probs)
    critics.evaluate(context, rows)
    first, second = critics.values(context, 0), critics.values(context, 1)
    by_first, by_second = critics.deltas(context, 0), critics.deltas(context, 1)
    entropy = value = 0.0
    for i in range(n):
        by_first[i] = f32(-1) if first[i] <= second[i] else f32(0)
        by_second[i] = f32(-1) - by_first[i]
        entropy, value = entropy - log_probs[i], value + min(first[i], second[i])
    slopes = critics.action_gradient(context, 0, n), critics.action_gradient(context, 1, n)
    actions = critics.actions(context)
    dims = len(actions)
    for j in range(dims):
        noise = part(context.own.noise[_NOW, j], rows[0], n)
        for i in range(n):
            slope = slopes[0][j, i] + slopes[1][j, i]
            deltas[j, i], deltas[dims + j, i] = squash_gradient(
                actions[j, i], outputs[dims + j, i], noise[i], slope, temperature
            )
    scalar_grad(context)[_LOG_TEMPERATURE] += entropy - n * dims * context.settings.target_entropy
    context.sums[POLICY_LOSS] -= value + temperature * entropy
    context.sums[ENTROPY] += entropy


@kernel
def _temperature(context: Context) -> np.float32:
    return f32(context.settings.entropy_cost * math.exp(context.scalars[_LOG_TEMPERATURE]))


@kernel
def _draw(context: Context, rows: Ints, outputs: Floats, which: int, log_probs: Floats) -> None:
    """Sample an action for each of these consecutive rows into the critics' inputs.

    `which` chooses the noise, _NOW or _NEXT. The actions' log-densities go to `log_probs`.
    """
    actions, n = critics.actions(context), len(rows)
    for i in range(n):
        log_probs[i] = 0
    for j in range(len(actions)):
        means, spreads, drawn = outputs[j], outputs[len(actions) + j], actions[j]
        noise = part(context.own.noise[which, j], rows[0], n)
        for i in range(n):
            drawn[i], log_density = squash(means[i], spreads[i], noise[i])
            log_probs[i] += log_density


class Sac(OffPolicy):
    stages = (stages.descend(loss, shuffle=False, ahead=[stages.Ahead(soft_targets)]),)
    options = (*OffPolicy.options, "entropy_cost", "target_entropy", "n_step", "layer_norm")
    learnt = ("entropy_cost",)
    target_weights = ("critics",)
    figures = ("temperature",)
    defaults: ClassVar = {
        **OffPolicy.defaults,
        "entropy_cost": 0.1,
        "layer_norm": True,
        "lr": 2e-3,
        "lr_floor": 0.2,
        "tau": 0.04,
    }

    @property
    def _own(self) -> Options:
        """The settings, with the type that has SAC's own options."""
        return cast(Options, self.settings)

    def check(self, actions: Space) -> None:
        self.check_bounded(actions)
        super().check(actions)
        is_zero = not self.settings.entropy_cost
        self.refuse({"--entropy-cost 0, since that is its first temperature": is_zero})
        is_mixed = self.settings.hindsight and self._own.n_step > 1
        self.refuse({"--hindsight and an --n-step above 1: later steps had another goal": is_mixed})

    def network(self, blueprint: Blueprint) -> Network:
        if self._own.layer_norm:
            blueprint = blueprint._replace(hidden=normalised(blueprint.hidden))
        head, critic = Squashed(blueprint.layout.stds, spreads=True), blueprint.critic()
        return Network(blueprint.parts(head.outputs), head, critics=(critic, critic), scalars=1)

    def transition_steps(self) -> int:
        return self._own.n_step

    def prepare(self, steps: Steps, lengths: Ints, stream: Stream) -> Any:
        shape = 2, steps.actions.shape[1], len(steps)
        powers = self.settings.gamma ** np.arange(self._own.n_step, dtype=f32)
        return Own(np.random.default_rng(stream).standard_normal(shape, f32), powers[lengths - 1])

    def measure(self, scalars: Floats) -> dict[str, float | None]:
        temperature = self.settings.entropy_cost * math.exp(scalars[_LOG_TEMPERATURE])
        return super().measure(scalars) | {"temperature": temperature}


ALGORITHM = Sac
