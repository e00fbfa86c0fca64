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
from ...policy.heads.stochastic import FIRST_EPISODE, RATE, STEPS, ActionSampler, Draw
from ...policy.network import Blueprint, Network
from ...policy.spaces import Space, action_layout
from ...replay.columns import CUT, Steps
from .. import stages
from ..algorithm import OffPolicy
from ..losses import POLICY, VALUE, Context

_STEPS = 5
# This share of the episodes shows the policy, and is reported. The rest have rates of random
# actions between these two, evenly spread in their logarithms as in Ape-X (Horgan et al. 2018).
_GREEDY_SHARE, _MOST_RANDOM, _LEAST_RANDOM = 1 / 3, 0.5, 0.02
# After so many steps, an episode gets another rate. A greedy one gets this, to leave any loop.
_LONG_STEPS, _UNSTICKING = 1000, 0.01


class Own(NamedTuple):
    discounts: Floats  # of each row's next value
    next_masks: Bytes
    chosen: Ints  # each row's next action


@kernel
def explore(
    outputs: Floats, scratch: Floats, sampler: ActionSampler, steps: Any, rows: Ints
) -> None:
    """A rate holds for an episode, so that even one copy of an environment has all in turn."""
    draw_best(outputs, scratch, sampler, steps, rows)
    count, masked, stream = sampler.layout.groups[0], steps.masks.shape[1] > 0, sampler.stream
    for row in rows:
        lane = sampler.exploring[row // sampler.stride]
        if lane[RATE] < 0 or (lane[RATE] > 0 and lane[STEPS] >= _LONG_STEPS):
            # A first episode may never end, so it must explore.
            greedy = FIRST_EPISODE < lane[RATE] < 0 and uniform(stream) < _GREEDY_SHARE
            spread = math.pow(_LEAST_RANDOM / _MOST_RANDOM, uniform(stream))
            lane[RATE], lane[STEPS] = 0 if greedy else _MOST_RANDOM * spread, 0
        lane[STEPS] += 1
        if uniform(stream) >= (_UNSTICKING if lane[STEPS] > _LONG_STEPS else lane[RATE]):
            continue
        best, legal = steps.actions[row, 0], 0
        for action in range(count):  # a reservoir of one
            if not masked or steps.masks[row, action]:
                legal += 1
                if uniform(stream) * legal < 1:
                    steps.actions[row, 0] = action
        if steps.actions[row, 0] != best:
            steps.log_probs[row] -= 1


@kernel
def choose(context: Context, rows: Ints, outputs: Floats, _: Floats, __: Floats) -> None:
    """The weights being trained choose the next action (van Hasselt et al. 2016)."""
    forbid(outputs, context.own.next_masks, rows)
    for i, row in enumerate(rows):
        context.own.chosen[row] = best_of(outputs, context.heads, i)


@kernel
def set_targets(context: Context, rows: Ints, outputs: Floats, _: Floats, __: Floats) -> None:
    """The target weights value it."""
    own, count = context.own, context.heads
    forbid(outputs, own.next_masks, rows)
    for i, row in enumerate(rows):
        behind = outputs[best_of(outputs, count, i), i] - outputs[own.chosen[row], i]
        later = own.discounts[row] * (outputs[count, i] - behind)
        context.estimates.targets[row] = (
            context.steps.rewards[row] * context.trace.reward_scale + later
        )


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, _: Floats) -> None:
    """Half the squared error, whose minimum is the mean even where rewards are skewed."""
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
    context.sums[VALUE] += 0.5 * squares
    context.sums[POLICY] -= values


class Dqn(OffPolicy):
    stages = (
        stages.descend(
            loss,
            shuffle=False,
            ahead=[stages.Ahead(choose), stages.Ahead(set_targets, with_targets=True)],
        ),
    )
    targets = ("policy",)
    takes_modules = True
    defaults: ClassVar = {
        **OffPolicy.defaults,
        "hidden": (128, 128),
        "batch_size": 256,
        "sample_size": 128,
        "replay_ratio": 0.5,
        "lr_schedule": "linear",
        "max_grad_norm": 10.0,
        "tau": 0.02,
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
        return Network(blueprint.parts(head.outputs + 1), head)

    def exploration(self, network: Network) -> Draw:
        return explore

    def prepare(self, steps: Steps, lengths: Ints, scalars: Floats, stream: Stream) -> Any:
        going, next_masks = steps.ends == CUT, np.ones_like(steps.masks)
        if steps.final_masks.size:
            next_masks[going] = steps.final_masks
        powers = self.settings.gamma ** np.arange(_STEPS + 1, dtype=np.float32)
        return Own(powers[lengths] * going, next_masks, np.empty(len(steps), np.int64))

    def measure(self, scalars: Floats) -> dict[str, float | None]:
        return super().measure(scalars) | dict.fromkeys(("entropy", "kl", "clip_fraction"))

    def cost(self) -> float:
        return 5 * self.settings.sample_size * self.settings.replay_ratio


ALGORITHM = Dqn
