"""Behaviour cloning: the same policy gradient, with a weight of 1 on every recorded action."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ..policy.network import Model
from ..replay.buffer import Versioned
from ..replay.trajectory import Steps
from .learner import Learner
from .returns import Batch, Trace
from .sweep import ANCHOR, DESCEND

# Cloning a deterministic expert would leave no noise for later training to explore with.
LEAST_LOG_STD = math.log(0.2)


class Imitator(Learner):
    """Takes PPO's settings, without the correction. Its critic learns the recorded returns."""

    _reuse = ANCHOR | DESCEND

    def epochs(self, steps: Steps, count: int) -> Iterator[float]:
        """Train on all the steps `count` times. Yields their mean negative log-likelihood."""
        self.state = self._having_seen(self.state, steps)
        stds = self._network.size - self._network.stds
        for _ in range(count):
            self.update([Versioned(self.state.weights.version, steps)], lambda: False)
            params = self.state.weights.params.copy()
            params[stds:] = np.maximum(params[stds:], LEAST_LOG_STD)
            self.state = replace(self.state, weights=replace(self.state.weights, params=params))
            assert self._last
            yield -float(self._last.current.mean(dtype=np.float64))

    def _prepare(self, model: Model, trace: Trace, steps: Steps) -> Batch:
        batch = super()._prepare(model, trace, steps)
        batch.advantages.fill(1)
        return batch
