"""Evidence that actions have later effects which the critic does not see coming.

A one-step advantage is blind to those, as when an order on its way is not observed. If there are
none, the TD errors after a step are noise, and their policy gradient is 0. A chi-squared test of
that gradient, for a linear policy, tells how much of them an advantage needs.
"""

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats

# Further outputs and inputs are folded onto so many, which bounds the work and the record.
WIDTH = 32
# Chance gives a mean square of 1. Evidence starts this many of its standard deviations higher.
_DEVIATIONS = 4


class Delays(msgspec.Struct, frozen=True):
    """Moving sums of the gradient's terms, and of their squares, `[output, input]`."""

    sums: Doubles
    squares: Doubles

    @classmethod
    def none(cls) -> "Delays":
        """The record before any step."""
        return cls(np.zeros((WIDTH, WIDTH + 1)), np.zeros((WIDTH, WIDTH + 1)))

    def including(self, gradients: Floats, inputs: Doubles, kept: float) -> "Delays":
        """Add steps' gradients by each output. What came before keeps this share of its weight."""
        if inputs.shape[1] > WIDTH:
            folds = np.arange(inputs.shape[1])[:, None] % WIDTH == np.arange(WIDTH)
            inputs = inputs @ folds
        inputs = np.hstack([np.ones((len(inputs), 1)), inputs])
        sums, squares = kept * self.sums, kept**2 * self.squares
        used = np.s_[: gradients.shape[1], : inputs.shape[1]]
        sums[used] += gradients.T @ inputs
        squares[used] += gradients.T**2 @ inputs**2
        return Delays(sums, squares)

    @property
    def weight(self) -> float:
        """From 0, while chance explains the sums, towards 1."""
        if not (used := self.squares > 0).any():
            return 0.0
        chance = 1 + _DEVIATIONS * (2 / used.sum()) ** 0.5
        found = (self.sums[used] ** 2 / self.squares[used]).mean()
        return float(1 - (chance / max(found, chance)) ** 2)
