"""PPO (Schulman et al. 2017). V-trace covers the lag up to the update, and clipping the rest."""

from typing import Any

from ...core.arrays import Floats, Ints
from ...kernels.elementary import exp
from ...kernels.jit import kernel
from .. import losses, stages
from ..algorithm import Algorithm
from ..losses import CLIPPED, KL, POLICY, Context


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """Equation 7: a ratio that has moved far enough has no gradient."""
    losses.log_probs(context, rows, outputs, scratch)
    estimates, clip, weights = context.estimates, context.settings.ppo_clip, scratch[0]
    policy = kl = clipped = 0.0
    for i in range(len(rows)):
        row = rows[i]
        advantage = losses.corrected_advantage(context, row)
        shift = scratch[1, i] - estimates.reference[row]
        ratio: Any = exp(shift)
        bounded = min(max(ratio, 1 - clip), 1 + clip)
        weights[i] = 0 if bounded * advantage < ratio * advantage else ratio * advantage
        policy -= min(bounded * advantage, ratio * advantage)
        kl += ratio - 1 - shift
        clipped += bounded != ratio
    context.sums[POLICY] += policy
    context.sums[KL] += kl
    context.sums[CLIPPED] += clipped
    losses.policy_gradient(context, rows, outputs, deltas, scratch)
    losses.value_gradient(context, rows, outputs, deltas)


class Ppo(Algorithm):
    stages = (
        stages.bootstrap,
        stages.forward(losses.compute_targets),
        stages.standardise_advantages,
        stages.descend(loss, shuffle=True),
    )
    options = (*Algorithm.options, "ppo_clip")
    plays_games = True


ALGORITHM = Ppo
