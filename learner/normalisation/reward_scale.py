"""Scales rewards. Large ones count in full once they recur, and a lone outlier does not."""

import math

import msgspec
import numpy as np

from ...core.arrays import Bytes, Doubles, Floats
from ...kernels.jit import kernel

# Numbers are sorted into bands by their size, each four times the one before.
BANDS = 128
# A reward so many bands above the usual ones, which is 256 times or more, is an outlier.
_MARGIN = 4
# A size recurs once it has come in two batches that lie these steps apart. It then counts for good:
# a policy that has learnt to avoid a crash must not lose its reason.
_APART = 1000
# But a size that this share of the steps had was the task's scale, and lapses when that shrinks.
_COMMON = 0.1

# The rows of the table. A band has the returns' count, sum and squares; the rewards' count; and
# the batches with a reward that large, with the steps at the first and the last of them.
_COUNT, _SUM, _SQUARES, _REWARDS, _BATCHES, _FIRST, _LAST, ROWS = range(8)


class RewardScale(msgspec.Struct, frozen=True):
    """Statistics of the discounted returns so far."""

    table: Doubles  # [ROWS, BANDS]
    factor: float = 1.0  # gives the returns a standard deviation of 1
    limit: float = math.inf  # the largest reward that is no outlier, once there are any

    @classmethod
    def of(cls, count: int, mean: float, variance: float) -> "RewardScale":
        """The statistics of `count` returns with this mean and variance."""
        table, square = np.zeros((ROWS, BANDS)), variance + mean**2
        band = int(_bands(np.array([square**0.5], np.float32))[0])
        table[: _REWARDS + 1, band] = count, count * mean, count * square, count
        table[_BATCHES, : band + 1], table[_LAST] = bool(count), count
        return cls(table, _factor(*table[:_REWARDS, band]))

    def including(self, rewards: Floats, returns: Floats, gamma: float) -> "RewardScale":
        """Add a batch's rewards, and its `returns`: each episode's discounted rewards so far."""
        table = self.table.copy()
        usual = _add_batch(table, _bands(rewards), _bands(returns), returns)
        top = (usual or 0) + _MARGIN  # a kernel gives None while it is only being listed
        if not table[_REWARDS, top + 1 :].any():
            return RewardScale(table, _factor(*table[:_REWARDS].sum(axis=1)))
        # A return is as large as it can be without an outlier, or has all but forgotten it.
        horizon = math.ceil(math.log(1 / max(1 - gamma, 1e-4), 4))
        kept = table[:_REWARDS, : top + 1 + max(horizon - _MARGIN, 0)]
        return RewardScale(table, _factor(*kept.sum(axis=1)), 2.0 ** (2 * top - 125))

    @property
    def far(self) -> float:
        """The size beyond which a reward dwarfs the median of those that are not 0."""
        counts = self.table[_REWARDS, 1:].cumsum()
        median = 1 + int(counts.searchsorted(counts[-1] / 2))
        return 2.0 ** (2 * (median + _MARGIN) - 125) if counts[-1] else math.inf

    def clipped(self, rewards: Floats, kept: bool) -> Floats:
        """Clip outliers to the limit or, if a replay buffer has `kept` them, to the usual size.

        Those would be drawn again and again, and still count in full if their like recurs.
        """
        if math.isinf(self.limit):
            return rewards
        size = self.limit / 4**_MARGIN if kept else self.limit
        return np.where(abs(rewards) > self.limit, rewards.clip(-size, size), rewards)


def _bands(values: Floats) -> Bytes:
    """The band of each value, read from its top byte: all but the last bit of its exponent."""
    bands: Bytes = np.bitwise_and(values.view(np.uint8)[3::4], 127)
    return bands


@kernel
def _add_batch(table: Doubles, reward_bands: Bytes, return_bands: Bytes, returns: Floats) -> int:
    """Count a batch into the table. Returns the highest band of usual rewards."""
    largest, steps = 0, 0.0
    for i in range(len(returns)):
        band, value = return_bands[i], np.float64(returns[i])
        table[_COUNT, band] += 1
        table[_SUM, band] += value
        table[_SQUARES, band] += value * value
        table[_REWARDS, reward_bands[i]] += 1
        largest = max(largest, reward_bands[i])
    half = 0.0  # of the rewards that are not zero
    for band in range(BANDS):
        steps += table[_COUNT, band]
        half += table[_REWARDS, band] / 2 if band else 0
    usual, below = 0, 0.0
    for band in range(1, BANDS):
        if band <= largest:
            table[_FIRST, band] = table[_FIRST, band] if table[_BATCHES, band] else steps
            table[_BATCHES, band] += 1
            table[_LAST, band] = steps
        span = table[_LAST, band] - table[_FIRST, band]
        has_lapsed = 2 * half - below > _COMMON * span and steps - table[_LAST, band] > span
        recurs = table[_BATCHES, band] and span >= _APART and not has_lapsed
        if recurs or below < half:  # the second holds up to the median
            usual = band
        below += table[_REWARDS, band]
    return usual


def _factor(count: float, total: float, squares: float) -> float:
    """1 / std of the returns that have this count, sum and sum of squares."""
    if not count:
        return 1.0
    mean = total / count
    # A return that never varies has no spread to divide by, so its size sets a floor.
    spread = max(math.sqrt(max(squares / count - mean**2, 0)), 0.1 * abs(mean))
    return float(1 / spread) if spread > 1e-20 else 1.0
