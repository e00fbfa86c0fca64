"""The learner: a batch in, a new version of all policies out."""

import functools
import statistics
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from ..policy.weights import PolicyWeights, Weights
from ..replay.columns import Steps
from ..replay.sources import Batch
from .policy_learner import PolicyLearner, PolicyState
from .staleness import Staleness, count_batch
from .timing import Midway


class LearnerState(msgspec.Struct, frozen=True):
    """All that the learner carries from one update to the next."""

    policies: tuple[PolicyState, ...]
    env_steps: int = 0
    staleness: Staleness = msgspec.field(default_factory=Staleness)
    replay_staleness: Staleness = msgspec.field(default_factory=Staleness)

    @property
    def weights(self) -> Weights:
        """The weights of all policies in the present version."""
        return Weights(tuple([policy.weights for policy in self.policies]))

    @property
    def version(self) -> int:
        """The number of updates so far."""
        return self.policies[0].weights.version

    @property
    def gradient_steps(self) -> int:
        """The gradient steps of all policies so far."""
        return sum(policy.gradient_steps for policy in self.policies)


class Learner:
    """Trains each policy on its own steps. Only a game has more than one, and names them."""

    def __init__(self, by_name: Mapping[str, PolicyLearner], state: LearnerState) -> None:
        self._by_name, self._learners, self.state = by_name, list(by_name.values()), state

    @property
    def threads(self) -> int:
        """The number of threads that updates have had work for."""
        return max(learner.threads for learner in self._learners)

    def load_kernels(self) -> None:
        """Compile an update's kernels, or load them from the cache."""
        for learner, policy in zip(self._learners, self.state.policies, strict=True):
            learner.load_kernels(policy)

    def observe(self, steps: Steps) -> None:
        """Take a dataset's steps into the running statistics, ahead of any update."""
        pairs = zip(self._learners, self.state.policies, strict=True)
        self.state = replace(self.state, policies=tuple(x.observe(own, steps) for x, own in pairs))

    def update(
        self, batch: Batch, is_cancelled: Callable[[], bool], midway: Midway[Weights] | None = None
    ) -> bool:
        """Train on a batch. Returns False if cancelled. Only a success changes `state`."""
        before, policies = self.state, list[PolicyState]()
        preview = None
        if midway:
            preview = Midway(midway.nanoseconds, functools.partial(self._show, midway, policies))
        for number, learner in enumerate(self._learners):
            learner.preview = preview
            own = batch._replace(fresh=[item for item in batch.fresh if item.policy == number])
            policy = learner.update(before.policies[number], own, before.env_steps, is_cancelled)
            if not policy:
                return False
            preview = learner.preview
            weights = replace(policy.weights, version=before.version + 1)
            policies.append(replace(policy, weights=weights))
        env_steps = before.env_steps + sum(len(item.steps) for item in batch.fresh)
        self.state = replace(before, policies=tuple(policies), env_steps=env_steps)
        count_batch(batch, before.version, before.staleness, before.replay_staleness)
        if midway and preview:  # its time had not come by the last gradient step
            midway.receive(self.state.weights, 0)
        return True

    def diagnostics(self) -> dict[str, float | None]:
        """The figures of a metrics row, each as its mean over the policies that have it."""
        pairs = zip(self._learners, self.state.policies, strict=True)
        each = [learner.diagnostics(policy, self.state.env_steps) for learner, policy in pairs]
        known = {name: [x for own in each if (x := own[name]) is not None] for name in each[0]}
        return {name: statistics.fmean(xs) if xs else None for name, xs in known.items()}

    def entropies(self) -> dict[str, float | None]:
        """The entropy of each leaf of nested actions, by its key and, in a game, its policy."""
        pairs = zip(self._by_name.items(), self.state.policies, strict=True)
        return {
            f"{name}/{leaf}" if len(self._learners) > 1 else leaf: entropy
            for (name, learner), policy in pairs
            for leaf, entropy in learner.entropies(policy).items()
        }

    def reset_diagnostics(self) -> None:
        """Start the means of the loss terms anew."""
        for learner in self._learners:
            learner.reset_diagnostics()

    def close(self) -> None:
        """End the helper threads."""
        for learner in self._learners:
            learner.close()

    def _show(
        self,
        midway: Midway[Weights],
        trained: list[PolicyState],
        present: PolicyWeights,
        left: float,
    ) -> None:
        """Hand over all policies: those already `trained`, the `present` one, and those to come."""
        later, version = self.state.weights.policies[len(trained) + 1 :], self.state.version + 1
        each = *(policy.weights for policy in trained), present, *later
        weights = Weights(tuple(replace(own, version=version) for own in each))
        midway.receive(weights, (left + len(later)) / len(each))
