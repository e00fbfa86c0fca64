"""DQN (Mnih et al. 2015) with double Q-learning, n-step returns and a dueling head.

The head is equation 8 of Wang et al. 2016 (arXiv:1511.06581), over the legal actions:

    Q(s, a) = V(s) + A(s, a) - max A(s, .)

So the network's value is the largest legal action value, and takes no mask to compute.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...core.arrays import Bytes, Floats, Ints
from ...core.errors import InputError
from ...kernels.jit import kernel
from ...kernels.randomness import Stream, uniform
from ...policy.heads.distributions import forbid
from ...policy.heads.greedy import Greedy, best_of, draw_best
from ...policy.heads.stochastic import FIRST_EPISODE, RATE, ActionSampler, Draw
from ...policy.network import Blueprint, Network
from ...policy.spaces import Space, action_layout
from ...replay.columns import CUT, Steps
from ..algorithm import OffPolicy
from ..losses import stages
from ..losses.actor_critic import POLICY_LOSS, VALUE_LOSS, Context

_STEPS = 3  # the n of the n-step returns
# This share of the episodes is played greedily, and is reported. The rest have rates of random
# actions between these two, evenly spread in their logarithms as in Ape-X (Horgan et al. 2018).
_GREEDY_SHARE, _MOST_RANDOM, _LEAST_RANDOM = 1 / 3, 0.3, 0.01
# After so many steps, an episode gets another rate. A greedy one gets this, to leave any loop.
_LONG_STEPS, _ESCAPE_RATE = 1000, 0.01
# A random action is repeated n times or more with a chance of 1 / n (Dabney et al. 2021), which
# gets much further than dithering does.
_MOST_REPEATS = 100
# A lane's notes: the steps at its present rate, its random action, and the repeats that are left.
_PLAYED, _ACTION, _LEFT = range(1, 4)


class Own(NamedTuple):
    """What the kernels of one update share."""

    discounts: Floats  # of each row's next value
    next_masks: Bytes
    chosen: Ints  # each row's next action


@kernel
def explore(
    outputs: Floats, scratch: Floats, sampler: ActionSampler, steps: Any, rows: Ints
) -> None:
    """Choose the best action or, at the episode's rate, repeat a random one for a while.

    A rate holds for an episode, so that even one copy of an environment has all rates in turn.
    """
    draw_best(outputs, scratch, sampler, steps, rows)
    masks, stream = steps.masks, sampler.stream
    for row in rows:
        lane = sampler.exploring[row // sampler.stride]
        if lane[RATE] < 0 or (lane[RATE] > 0 and lane[_PLAYED] >= _LONG_STEPS):
            # A first episode may never end, so it must explore.
            greedy = FIRST_EPISODE < lane[RATE] < 0 and uniform(stream) < _GREEDY_SHARE
            spread = math.pow(_LEAST_RANDOM / _MOST_RANDOM, uniform(stream))
            lane[RATE], lane[_PLAYED], lane[_LEFT] = 0 if greedy else _MOST_RANDOM * spread, 0, 0
        lane[_PLAYED] += 1
        if masks.shape[1] and not masks[row, int(lane[_ACTION])]:
            lane[_LEFT] = 0
        rate = _ESCAPE_RATE if lane[_PLAYED] > _LONG_STEPS else lane[RATE]
        if not lane[_LEFT] and uniform(stream) < rate:
            lane[_ACTION] = _random_action(masks[row], sampler.layout.groups[0], stream)
            lane[_LEFT] = int(1 / max(uniform(stream), 1 / _MOST_REPEATS)) if lane[RATE] else 1
        if lane[_LEFT]:
            steps.log_probs[row] -= lane[_ACTION] != steps.actions[row, 0]
            steps.actions[row, 0], lane[_LEFT] = lane[_ACTION], lane[_LEFT] - 1


@kernel
def _random_action(mask: Bytes, count: int, stream: Stream) -> int:
    """A legal action, each as likely as any other, by reservoir sampling."""
    chosen = legal = 0
    for action in range(count):
        if not len(mask) or mask[action]:
            legal += 1
            chosen = action if uniform(stream) * legal < 1 else chosen
    return chosen


@kernel
def choose_next(context: Context, rows: Ints, outputs: Floats, _: Floats, __: Floats) -> None:
    """Choose each row's next action with the weights being trained (van Hasselt et al. 2016)."""
    forbid(outputs, context.own.next_masks, rows)
    for i, row in enumerate(rows):
        context.own.chosen[row] = best_of(outputs, context.heads, i)


@kernel
def set_targets(context: Context, rows: Ints, outputs: Floats, _: Floats, __: Floats) -> None:
    """target = reward + discount Q(next, chosen), with the target weights' Q."""
    own, count = context.own, context.heads
    forbid(outputs, own.next_masks, rows)
    for i, row in enumerate(rows):
        gap = outputs[best_of(outputs, count, i), i] - outputs[own.chosen[row], i]
        later = own.discounts[row] * (outputs[count, i] - gap)
        reward = context.steps.rewards[row] * context.trace.reward_scale
        context.estimates.targets[row] = reward + later


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, _: Floats) -> None:
    """L = (Q - target)^2 / 2, whose minimum is the mean even where rewards are skewed.

    With e = Q - target:  dL/dV = e,  dL/dA[taken] = e,  dL/dA[best] = -e
    """
    count, estimates, squares, values = context.heads, context.estimates, 0.0, 0.0
    forbid(outputs, context.steps.masks, rows)
    for j in range(count):
        for i in range(len(rows)):
            deltas[j, i] = 0
    for i, row in enumerate(rows):
        taken, best = int(context.steps.actions[row, 0]), best_of(outputs, count, i)
        estimates.values[row] = outputs[count, i] + (outputs[taken, i] - outputs[best, i])
        deltas[count, i] = error = estimates.values[row] - estimates.targets[row]
        deltas[taken, i] += error
        deltas[best, i] -= error
        squares, values = squares + error * error, values + outputs[count, i]
    context.sums[VALUE_LOSS] += 0.5 * squares
    context.sums[POLICY_LOSS] -= values


class Dqn(OffPolicy):
    _ahead = stages.Ahead(choose_next), stages.Ahead(set_targets, with_targets=True)
    stages = (stages.descend(loss, shuffle=False, ahead=_ahead),)
    target_weights = ("policy",)
    takes_modules = True
    defaults: ClassVar = {
        **OffPolicy.defaults,
        "batch_size": 512,
        "unroll": 128,
        "replay_ratio": 0.5,
        "max_grad_norm": 10.0,
        "tau": 0.01,
    }

    def transition_steps(self) -> int:
        # The steps after a relabelled one were taken for another goal.
        return 1 if self.settings.hindsight else _STEPS

    def check(self, actions: Space) -> None:
        layout = action_layout(actions)
        if not len(layout.centre) == len(layout.groups) == 1:
            raise InputError(
                f"{self.settings.algo} is for one Discrete action, but these are {actions}. "
                "Use --algo ppo."
            )
        super().check(actions)

    def network(self, blueprint: Blueprint) -> Network:
        head = Greedy(blueprint.layout.heads, masked=blueprint.masked)
        return Network(blueprint.parts(head.outputs + 1), head, tuple(self.values))

    def exploration(self, network: Network) -> Draw:
        return explore

    def prepare(self, steps: Steps, lengths: Ints, stream: Stream) -> Any:
        is_cut, next_masks = steps.ends == CUT, np.ones_like(steps.masks)
        if steps.final_masks.size:
            next_masks[is_cut] = steps.final_masks
        powers = self.settings.gamma ** np.arange(_STEPS + 1, dtype=np.float32)
        return Own(powers[lengths] * is_cut, next_masks, np.empty(len(steps), np.int64))

    def measure(self, scalars: Floats) -> dict[str, float | None]:
        return super().measure(scalars) | dict.fromkeys(("entropy", "kl", "clip_fraction"))

    def cost(self) -> float:
        return 5 * self.settings.sample_size * self.settings.replay_ratio


ALGORITHM = Dqn
