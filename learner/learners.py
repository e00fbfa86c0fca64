"""The learner of a game with several policies."""

import statistics
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from ..policy.weights import Weights
from ..replay.sources import Batch
from .learner import Learner, LearnerState
from .staleness import Staleness, count_batch


class Learners:
    """One `Learner` for each policy, by name. All share the run's versions and count of steps."""

    def __init__(self, each: Mapping[str, Learner]) -> None:
        self._named, self._each = each, list(each.values())
        self.state = replace(self._each[0].state, staleness=Staleness())
        self._gather()

    @property
    def threads(self) -> int:
        """Those that its updates have had work for."""
        return max(learner.threads for learner in self._each)

    def restore(self, state: LearnerState) -> None:
        """Go on from a checkpoint."""
        self.state, first = state, replace(state, weights=state.weights.each[0], others=())
        for learner, own in zip(self._each, (first, *state.others), strict=True):
            learner.restore(replace(own, staleness=Staleness()))

    def load_kernels(self) -> None:
        """Compile an update's kernels, or load them from the cache."""
        for learner in self._each:
            learner.load_kernels()

    def update(self, batch: Batch, called_off: Callable[[], bool]) -> bool:
        """Each learns from its own steps. If one fails or is called off, none has changed."""
        before, done = self.state, False
        steps = before.env_steps + sum(len(item.steps) for item in batch.fresh)
        try:
            for policy, learner in enumerate(self._each):
                own = [item for item in batch.fresh if item.policy == policy]
                if own and not learner.update(Batch(own, share=batch.share), called_off):
                    return False
                weights = replace(learner.state.weights, version=before.weights.version + 1)
                learner.state = replace(learner.state, weights=weights, env_steps=steps)
            done = True
        finally:
            if not done:
                self.restore(before)
        self._gather()
        count_batch(batch, before.weights.version, before.staleness, before.replay_staleness)
        return True

    def diagnostics(self) -> dict[str, float | None]:
        """Each figure's mean over the policies that have it."""
        each = [learner.diagnostics() for learner in self._each]
        known = {name: [x for own in each if (x := own[name]) is not None] for name in each[0]}
        return {name: statistics.fmean(xs) if xs else None for name, xs in known.items()}

    def entropies(self) -> dict[str, float]:
        """That of each part of each policy's actions."""
        each = ((name, learner.entropies()) for name, learner in self._named.items())
        return {f"{name}/{part}": x for name, own in each for part, x in own.items()}

    def reset_diagnostics(self) -> None:
        """Start the means anew."""
        for learner in self._each:
            learner.reset_diagnostics()

    def close(self) -> None:
        """End the helper threads."""
        for learner in self._each:
            learner.close()

    def _gather(self) -> None:
        first, *others = states = [learner.state for learner in self._each]
        self.state = replace(
            first,
            weights=Weights.of_all([state.weights for state in states]),
            staleness=self.state.staleness,
            others=tuple(others),
        )


AnyLearner = Learner | Learners
