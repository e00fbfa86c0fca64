"""IMPALA (Espeholt et al. 2018): an actor-critic on V-trace targets."""

from ...core.arrays import Floats, Ints
from ...kernels.jit import kernel
from ...policy.heads.distributions import WEIGHTS
from ...policy.network import EPISODE_LEFT, VALUE, Blueprint, Network
from ...policy.parts.mlp import Mlp
from ...replay.sources import Replay, StretchReplay
from ..adaptive.loss import loss as adaptive_loss
from ..adaptive.scales import RECENCY
from ..algorithm import Algorithm
from ..losses import actor_critic, stages
from ..losses.actor_critic import Context
from ..settings import Settings


@kernel
def loss(context: Context, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats) -> None:
    """L = -rho advantage log pi - entropy_cost H + value_cost (V - target)^2 / 2

    Targets come from the weights being trained, so one forward pass serves them and the gradient.
    """
    actor_critic.compute_targets(context, rows, outputs, deltas, scratch)
    actor_critic.weigh_by_advantage(context, rows, scratch[WEIGHTS])
    actor_critic.policy_gradient(context, rows, outputs, deltas, scratch)
    actor_critic.value_gradient(context, rows, outputs, deltas)


class Impala(Algorithm):
    stages = (stages.bootstrap, stages.descend(loss, shuffle=False))
    options = (*Algorithm.options, "adaptive", "entropy_floor")
    plays_games = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.is_adaptive = settings.adaptive
        if self.is_adaptive:
            self.stages = (stages.bootstrap, stages.descend(adaptive_loss, shuffle=False))

    def network(self, blueprint: Blueprint) -> Network:
        """Adaptive learning adds an output to the critic, and a gain for each quantity."""
        if not self.is_adaptive:
            return super().network(blueprint)
        head, is_shared = blueprint.stochastic_head(), self.settings.critic == "shared"
        parts = blueprint.parts(*([head.outputs + 2] if is_shared else [head.outputs, 2]))
        gains = head.stds if isinstance(parts[-1], Mlp) else 0
        return Network(parts, head, (VALUE, EPISODE_LEFT), scalars=gains)

    def replay(self) -> Replay | None:
        replay = super().replay()
        if self.is_adaptive and isinstance(replay, StretchReplay):
            return replay._replace(recency=RECENCY)
        return replay


ALGORITHM = Impala
