"""One update in the making: the passes over a batch from which an algorithm composes it."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ..policy.backends.base import OutputKernel
from ..policy.weights import Weights
from ..replay.columns import CUT
from .gradients import Gradients, split
from .losses import Context
from .optimiser import Adam
from .settings import Settings


class CalledOffError(Exception):
    """Unwinds an update that is no longer wanted."""


@dataclasses.dataclass(frozen=True)
class Update:
    """Works on copies of the weights and of the optimiser's state."""

    settings: Settings
    context: Context
    weights: Weights
    optimiser: Adam
    gradients: Gradients
    shuffler: Callable[[], np.random.Generator]
    called_off: Callable[[], bool]

    def bootstrap(self) -> None:
        """Have the critic value the final observation of each stretch that was cut."""
        backend, final_obs = self.gradients.backend, self.context.steps.final_obs
        if len(final_obs):
            backend.bind(self.weights.params, self.weights.scaling)
            for values in backend.outputs(final_obs)[self.context.heads :]:  # none with no critic
                self.context.estimates.bootstraps[self.context.steps.ends == CUT] = values

    def forward(self, then: OutputKernel) -> None:
        """Give a kernel the outputs for all rows, each stretch from its end to its start."""
        ends = self.context.steps.ends
        self.gradients.run(then, np.arange(len(ends)), ends, backward=False)

    def standardise_advantages(self) -> None:
        """To a mean of 0 and a standard deviation of 1."""
        advantages = self.context.estimates.advantages
        with np.errstate(invalid="ignore", over="ignore"):  # reported after the update
            advantages -= advantages.mean()
            advantages /= advantages.std(dtype=np.float64) + 1e-8

    def descend(self, loss: OutputKernel, *, shuffle: bool) -> None:
        """A gradient step for each minibatch of each epoch. Unshuffled, stretches stay whole."""
        rng, ends = (self.shuffler(), None) if shuffle else (None, self.context.steps.ends)
        size = len(self.context.steps.ends)
        for _ in range(self.settings.epochs):
            order = rng.permutation(size) if rng else np.arange(size)
            for rows in split(order, self.settings.minibatches, ends):
                if self.called_off():
                    raise CalledOffError
                grad = self.gradients.run(loss, rows, ends, backward=True)
                self.optimiser.step(self.weights.params, grad, len(rows))
