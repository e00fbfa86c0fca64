"""Running statistics of rewards, values and advantages, and the units that follow from them.

Each has a column for every seat, so that agents that share a policy keep their own units. All of
them forget: a run's first episodes are often a thousand times worse than its later ones.
"""

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.arrays import Bytes, Doubles, Floats, Ints
from ...kernels.jit import kernel
from ...policy.weights import ValueUnits
from ...replay.columns import GOES_ON, TERMINATED, Steps
from ..losses.actor_critic import Context
from ..losses.returns import Estimates, Trace, td_error
from .delays import Delays
from .rare import RareRewards

# A step's weight grows as this power of its number, in these statistics and in replay.
RECENCY = 2
# A measurement is out of date after about 20 updates, however long the run.
_LEAST_RATE = 0.05
# Advantages that are smaller than this, beside the values, are the critic's own errors.
_LEAST_ADVANTAGE = 1e-3
# With this correlation between TD errors, the advantages' lambda is half of the critic's.
_HALF_CORRELATION = 0.05
_EVALUATED_STEPS = 1000  # about the fewest on which two policies are compared
UNKNOWN, VARIED = 0, -1  # for `Scales.length`

# The rows of the table: the steps so far; the rewards' mean and variance, and the share of steps
# that terminate; and the mean squares of the critic's targets and of the advantages.
_STEPS, _MEAN, _VARIANCE, _HAZARD, _TARGETS, _ADVANTAGES, ROWS = range(7)


class Scales(msgspec.Struct, frozen=True):
    """What an adaptive learner has measured so far. All sizes are in the environment's units."""

    table: Doubles  # [ROWS, seat]
    # Between the TD errors of successive steps. Noise has none, so it shows the critic's errors.
    correlation: float = 1.0
    length: int = UNKNOWN  # that every episode has had
    inherited: int = 0  # the steps that the policy of `init` counts for
    warmth: float = 0.0  # from 0 to 1, as the discount rises to gamma
    delays: Delays = msgspec.field(default_factory=Delays.none)
    rare: RareRewards | None = None  # once there has been a huge reward

    @classmethod
    def first(cls, seats: int, inherited: int = 0) -> "Scales":
        """The statistics before any step, of a policy that has had `inherited` ones elsewhere."""
        return cls(np.zeros((ROWS, seats)), inherited=inherited, warmth=float(inherited > 0))

    def with_units(self, units: list[ValueUnits]) -> "Scales":
        """Start from the scales of a saved critic."""
        table = self.table.copy()
        table[_TARGETS] = [own.scale**2 for own in units]
        return replace(self, table=table)

    @property
    def steps(self) -> float:
        """The steps that have been counted."""
        return float(self.table[_STEPS].sum())

    @property
    def has_fixed_length(self) -> bool:
        """Whether episodes terminate, and always after the same number of steps.

        A constant in the rewards then changes nothing but the score, so it can be taken out.
        """
        return self.length > 0 and bool(self.table[_HAZARD].any())

    @property
    def are_rare(self) -> bool:
        """Whether huge rewards have come more than once, but too seldom for an evaluation."""
        return bool(self.rare and 1 < self.rare.count < self.steps / _EVALUATED_STEPS)

    @property
    def trace(self) -> float:
        """The advantages' share of the critic's lambda.

        Later TD errors add noise to an advantage. They are needed only as far as the critic errs.
        """
        square = max(self.correlation, 0) ** 2
        return max(square / (square + _HALF_CORRELATION**2), self.delays.weight)

    def with_steps(self, steps: Steps, rewards: Floats, seats: Ints) -> "Scales":
        """Count fresh steps, with their `rewards` in place of their own."""
        table = self.table.copy()
        _add_rewards(table, rewards, steps.ends, seats, _LEAST_RATE / len(seats))
        return replace(self, table=table)

    def with_lengths(self, lengths: set[float]) -> "Scales":
        """Note the lengths of some episodes that have ended."""
        known = lengths | {self.length} - {UNKNOWN}
        return replace(self, length=VARIED if len(known) > 1 else int(max(known, default=UNKNOWN)))

    def with_delays(self, gradients: Floats, inputs: Doubles) -> "Scales":
        """Count the fresh steps' evidence of later effects. See `Delays.including`."""
        kept = (1 - len(inputs) / max(self.steps, len(inputs))) ** (1 + RECENCY)
        return replace(self, delays=self.delays.including(gradients, inputs, kept))

    def with_estimates(
        self, context: Context, seats: Ints, units: list[ValueUnits], fresh: int
    ) -> "Scales":
        """Count what the critic made of a batch, in these units. `fresh` of its steps were new."""
        sums = np.zeros((7, len(units)))
        _sum_estimates(sums, context.trace, context.steps, context.estimates, seats)
        rows, targets, weights, advantages = sums[:4]
        rate = max(1 - (1 - fresh / max(self.steps, fresh)) ** (1 + RECENCY), _LEAST_RATE)
        table, scale = self.table.copy(), np.array([own.scale for own in units])
        squares = scale**2 * [targets, advantages] / np.maximum([rows, weights], 1e-9)
        # Until something varies, advantages are the critic's optimism. Their size is then dropped.
        counts = (rows > 0) & np.array([self._spread(context.trace.gamma) > 0, [True] * len(rows)])
        rates = np.where(table[_TARGETS] * table[_TARGETS:], rate, 1) * counts
        table[_TARGETS:] += rates * (squares - table[_TARGETS:])
        mean, square, product = sums[4:].sum(axis=1) / max(weights.sum(), 1e-9)
        correlation = (product - mean**2) / max(square - mean**2, 1e-30)
        moved = self.correlation + max(rate, 2 * _LEAST_RATE) * (correlation - self.correlation)
        return replace(self, table=table, correlation=float(moved))

    def units(self, gamma: float) -> list[ValueUnits]:
        """For each seat, the units in which the critic's targets are about 0, give or take 1."""
        scale, mean = self._scale(gamma), self.table[_MEAN]
        if self.has_fixed_length:
            pairs = zip(scale.tolist(), (mean * self.length).tolist(), strict=True)
            return [ValueUnits(own, per_episode=total) for own, total in pairs]
        # Until a reward differs from the rest, the critic is held too high. States that it has not
        # seen then look better than those that it has.
        optimism = np.where(self._spread(gamma), 0, scale / max(1 - gamma, 1e-2))
        return list(map(ValueUnits, scale.tolist(), (self._level(gamma) + optimism).tolist()))

    def advantages(self, gamma: float) -> Doubles:
        """For each seat, the size of a typical advantage."""
        scale, typical = self._scale(gamma), self.table[_ADVANTAGES] ** 0.5
        return np.where(typical, np.maximum(typical, _LEAST_ADVANTAGE * scale), scale)

    def _scale(self, gamma: float) -> Doubles:
        """The `_spread`. Until there is one, any scale will do."""
        spread, mean = self._spread(gamma), self.table[_MEAN]
        return np.where(spread, spread, np.where(mean, abs(mean), 1))

    def _level(self, gamma: float) -> Doubles:
        """The return of mean rewards, until an episode terminates at the usual rate."""
        ending = np.maximum(1 - gamma * (1 - self.table[_HAZARD]), 1e-4)
        level: Doubles = self.table[_MEAN] / ending
        return level

    def _spread(self, gamma: float) -> Doubles:
        """The size of the critic's targets about their level. It is 0 while nothing has varied."""
        _, _, variance, hazard, targets, _ = self.table
        if not self.has_fixed_length:  # a termination forfeits the level
            variance = variance + (gamma * self._level(gamma)) ** 2 * hazard * (1 - hazard)
        # No return can vary more than this, whatever a critic that has gone astray may say.
        spread: Doubles = targets.clip(variance, variance / max(1 - gamma, 1e-4) ** 2) ** 0.5
        return spread


@kernel
def _add_rewards(
    table: Doubles, rewards: Floats, ends: Bytes, seats: Ints, least_rate: float
) -> None:
    """Add steps to the moving mean, variance and hazard of their seats."""
    for row in range(len(rewards)):
        seat = seats[row]
        table[_STEPS, seat] += 1
        rate = max((1 + RECENCY) / (table[_STEPS, seat] + RECENCY), least_rate)
        shift = rewards[row] - table[_MEAN, seat]
        table[_MEAN, seat] += rate * shift
        table[_VARIANCE, seat] = (1 - rate) * (table[_VARIANCE, seat] + rate * shift * shift)
        table[_HAZARD, seat] += rate * ((ends[row] == TERMINATED) - table[_HAZARD, seat])


@kernel
def _sum_estimates(
    sums: Doubles, trace: Trace, steps: Steps, estimates: Estimates, seats: Ints
) -> None:
    """For each seat, add up the rows and their squared targets, and then, weighted by rho: 1, the
    squared advantage, the TD error, its square, and its product with the next step's.
    """
    later = 0.0
    for row in range(len(seats) - 1, -1, -1):
        seat, rho = seats[row], min(estimates.rhos[row], 1.0)
        error = td_error(trace, steps, estimates, row)
        sums[0, seat] += 1
        sums[1, seat] += float(estimates.targets[row]) ** 2
        sums[2, seat] += rho
        sums[3, seat] += rho * float(estimates.advantages[row]) ** 2
        sums[4, seat] += rho * error
        sums[5, seat] += rho * error * error
        sums[6, seat] += rho * error * later if steps.ends[row] == GOES_ON else 0
        later = error * rho
