"""What a checkpoint holds."""

from typing import Annotated, NamedTuple

import msgspec

from ...learner.learner import LearnerState
from ...policy.stored import StoredPolicies
from ..progress.best import TrainedWeights, best_version
from ..progress.counters import Counters


class SegmentFile(NamedTuple):
    """The name and length of a file with consecutive transitions of the replay buffer."""

    name: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")]
    rows: int


class Checkpoint(msgspec.Struct, frozen=True):
    """All that a resume needs beside the config."""

    learner: LearnerState
    counters: Counters
    policy: StoredPolicies
    replay: tuple[SegmentFile, ...] = ()  # oldest first
    # The buffers of earlier versions of the environment, by the step at which each was set aside.
    set_aside: dict[int, tuple[SegmentFile, ...]] = {}

    def __post_init__(self) -> None:
        # Kernels do not check bounds. The policy has checked itself, so the rest is held to it.
        state, networks, counters = self.learner, self.policy.networks, self.counters
        progress, evaluations = counters.progress, counters.evaluations
        kept = (x.weights for x in (*progress.milestones, progress.peak, *evaluations.rated) if x)
        for weights in filter(None, (evaluations.leader_weights, *kept)):
            weights.check_fits(networks)
        for frozen in counters.pool.versions:
            frozen.check_fits([network.policy_alone() for network in networks])
        for policy, network in zip(state.policies, networks, strict=True):
            policy.check_fits(network)

    def best_policy(self) -> StoredPolicies:
        """The last version, unless there is evidence for an earlier one."""
        last = TrainedWeights(self.learner.weights, self.learner.env_steps)
        return self.policy.with_weights(best_version(self.counters, last).weights)
