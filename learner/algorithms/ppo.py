"""PPO (Schulman et al. 2017). V-trace covers the lag up to the update, and clipping the rest."""

from typing import Any

from ...core.arrays import Floats, Ints
from ...core.options import Group, Positive
from ...kernels.elementary import exp
from ...kernels.jit import kernel
from ...policy.heads.distributions import LOG_PROBS, WEIGHTS
from ..algorithm import Algorithm
from ..losses import actor_critic, stages
from ..losses.actor_critic import OWN_TERMS, POLICY_LOSS, Context

KL, CLIP_FRACTION = range(OWN_TERMS, OWN_TERMS + 2)


class Options:
    """The options that only PPO has. They join `Settings`."""

    ppo_clip: Positive = Group.LEARNING(
        0.2, "How far from 1 PPO lets the probability ratio go.", per_algorithm=True
    )


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """The clipped loss of equation 7, with r = pi / pi_old and A for the advantage:

    L = -min(r A, clip(r) A),  dL/d(log pi) = -r A, or 0 where the clipped term is the smaller
    """
    actor_critic.log_probs(context, rows, outputs, scratch)
    estimates, clip, weights = context.estimates, context.settings.ppo_clip, scratch[WEIGHTS]
    policy = kl = clipped = 0.0
    for i in range(len(rows)):
        row = rows[i]
        advantage = actor_critic.corrected_advantage(context, row)
        shift = scratch[LOG_PROBS, i] - estimates.reference[row]
        ratio: Any = exp(shift)
        bounded = min(max(ratio, 1 - clip), 1 + clip)
        weights[i] = 0 if bounded * advantage < ratio * advantage else ratio * advantage
        policy -= min(bounded * advantage, ratio * advantage)
        kl += ratio - 1 - shift
        clipped += bounded != ratio
    context.sums[POLICY_LOSS] += policy
    context.sums[KL] += kl
    context.sums[CLIP_FRACTION] += clipped
    actor_critic.policy_gradient(context, rows, outputs, deltas, scratch)
    actor_critic.value_gradient(context, rows, outputs, deltas)


class Ppo(Algorithm):
    stages = (
        stages.bootstrap,
        stages.forward(actor_critic.compute_targets),
        stages.standardise_advantages,
        stages.descend(loss, shuffle=True),
    )
    terms = ("kl", "clip_fraction")
    options = (*Algorithm.options, "ppo_clip")
    plays_games = True


ALGORITHM = Ppo
