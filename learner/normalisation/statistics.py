"""Running statistics of observations, which pass over outliers and follow real changes."""

import msgspec
import numpy as np

from ...core.arrays import Doubles, Flags, Ints, Observations
from ...kernels.jit import kernel

# Normalised observations are cut off at this many standard deviations.
OBS_CLIP = 10.0
# Added to a variance, but never more than a hundredth of it, so that a faint signal is scaled up
# too. The least keeps a simulator's rounding errors from passing for one.
EPSILON, LEAST_EPSILON = 1e-8, 1e-28
# A value this many standard deviations out is an outlier, unless such values stay this common.
_OUTLIER, _COMMON = 30.0, 0.1
_MOST_PATIENCE = 50_000  # rows with common outliers, after which those are the new scale
# Values that vary so many times less than all before them are calm. Once they have gone on for a
# third of the run and for these rows, they are the new scale.
_CALM, _LEAST_CALM = 100.0, 4096
# Far values that keep coming, each of another size, are rare events such as contacts, and no
# fault. It takes so many, at such a share of the rows, within so many standard deviations.
_LEAST_EVENTS, _RARE, _FARTHEST_EVENT = 16, 1e-3, 3e4
_AT_ONCE = 2**20  # numbers that are searched together

# The rows of the table. The first three are the moments, and the next three those of a calm spell.
COUNT, MEAN, VARIANCE = range(3)
_SPELL = 3
_OUTLIER_ROWS, _RESTARTS, _EVENTS, _LOWEST_EVENT, _HIGHEST_EVENT, ROWS = range(6, 12)
# A batch's summary has the three moments, and then a row that is 1 where it may hold outliers.
_SUSPECT = 3


class Statistics(msgspec.Struct, frozen=True):
    """The mean and the variance of each column of the observations so far."""

    table: Doubles  # [ROWS, column]

    @classmethod
    def of(cls, count: float, mean: Doubles, variance: Doubles) -> "Statistics":
        """The statistics of `count` rows with this mean and variance."""
        table = np.zeros((ROWS, len(mean)))
        table[COUNT], table[MEAN], table[VARIANCE] = count, mean, variance
        table[_LOWEST_EVENT], table[_HIGHEST_EVENT] = np.inf, -np.inf
        return cls(table)

    @classmethod
    def empty(cls, columns: int) -> "Statistics":
        """The statistics before any row, whose scaling leaves values as they are."""
        return cls.of(0, np.zeros(columns), np.ones(columns))

    @classmethod
    def from_scaling(cls, scaling: Doubles, count: int) -> "Statistics":
        """The statistics of `count` rows that would give a saved policy's scaling."""
        mean, scale, _ = scaling
        padded = scale**-2
        return cls.of(count, mean, np.maximum(padded - EPSILON, padded / 1.01))

    def including(self, values: Observations, chosen: Flags, recency: float = 0) -> "Statistics":
        """Add rows to a copy of the statistics. Outliers are left out in the `chosen` columns.

        A row's weight grows as the power `recency` of its number.
        """
        table, batch = self.table.copy(), np.zeros((_SUSPECT + 1, values.shape[1]))
        if _summarise(values, table, batch) and values.dtype != np.uint8:
            suspects = np.flatnonzero(batch[_SUSPECT] * chosen)
            most = max(_AT_ONCE // len(values), 1)
            for start in range(0, len(suspects), most):
                some = suspects[start : start + most]
                columns = values[:, some].astype(np.float64)
                batch[:_SUSPECT, some] = _moments(columns, _values_to_keep(columns, table, some))
        _add_batch(table, batch, float(recency))
        return Statistics(table)

    def scaling(self, chosen: Flags, least_epsilon: float, pools: Ints | None = None) -> Doubles:
        """Rows of mean, 1 / std and clip that standardise the chosen columns and pass the rest.

        Columns with the same number in `pools` are standardised together.
        """
        mean, variance = self.table[MEAN], self.table[VARIANCE]
        if pools is not None:
            sizes = np.bincount(pools)
            pooled = (np.bincount(pools, mean) / sizes)[pools]
            variance = (np.bincount(pools, variance + (mean - pooled) ** 2) / sizes)[pools]
            mean = pooled
        epsilon = np.where(variance, variance / 100, 1).clip(least_epsilon, EPSILON)
        scale = np.where(chosen, (variance + epsilon) ** -0.5, 1)
        return np.array([np.where(chosen, mean, 0), scale, np.where(chosen, OBS_CLIP, np.inf)])


@kernel
def _summarise(values: Observations, table: Doubles, batch: Doubles) -> bool:
    """Fill `batch` with each column's moments and its _SUSPECT flag. Returns whether any is set."""
    count, mean, variance = batch[COUNT], batch[MEAN], batch[VARIANCE]
    known, farthest = table[MEAN], batch[_SUSPECT]
    # Sums about the first row keep their precision when values lie far from zero.
    for i in range(len(values)):
        for j in range(len(mean)):
            offset = np.float64(values[i, j]) - values[0, j]
            mean[j] += offset
            variance[j] += offset * offset
            farthest[j] = max(farthest[j], abs(values[i, j] - known[j]))
    suspect = False
    for j in range(len(mean)):
        count[j], shift = len(values), mean[j] / len(values)
        variance[j] = max(variance[j] / len(values) - shift * shift, 0.0)
        mean[j] = values[0, j] + shift
        is_suspect = table[COUNT, j] == 0 or farthest[j] ** 2 > _OUTLIER**2 * table[VARIANCE, j]
        farthest[j], suspect = is_suspect, suspect or is_suspect
    return suspect


def _values_to_keep(values: Doubles, table: Doubles, columns: Ints) -> Flags:
    """Flag the values that are no outliers, and note in `table` how long those have been common."""
    rows, (count, mean, variance) = len(values), table[: VARIANCE + 1, columns]
    std = np.where(count > 0, variance**0.5, 0)
    ordered = np.sort(values, axis=0)
    centre = ordered[rows // 2]
    distances = abs(values - centre)
    # In a sparse column, the values that say anything are the few that differ from the rest.
    informative = np.count_nonzero(distances, axis=0)
    middle = np.minimum(rows - informative // 2 - 1, rows - 1)
    typical = np.sort(distances, axis=0)[middle, np.arange(len(columns))]

    is_near = abs(values - mean) <= _OUTLIER * std
    common = rows - is_near.sum(axis=0) >= np.maximum(_COMMON * informative, min(rows, 4))
    outlier_rows = table[_OUTLIER_ROWS, columns] + rows * common
    patience = np.maximum(np.minimum(_COMMON * count, _MOST_PATIENCE), 2 * rows)
    changed = (std == 0) | (outlier_rows > patience)
    table[_OUTLIER_ROWS, columns] = np.where(changed, 0, outlier_rows)

    # With no scale to go by, or after a change of it, the batch is its own measure.
    reach = _OUTLIER * np.maximum(typical, np.where(std > 0, abs(mean - centre) + std, 0))
    # A code for a missing reading may be common too, but it is always the same.
    distinct = np.where(np.diff(ordered, axis=0, prepend=np.inf), abs(ordered - centre), 0)
    least = np.maximum(_COMMON * informative, 4)
    while (varied := np.sum(distinct > reach, axis=0) >= least).any():
        far = np.where(distinct > reach, distinct, np.nan)[:, varied]  # a second, larger scale
        reach[varied] = _OUTLIER * np.nanmedian(far, axis=0)
    events = (abs(values - mean) <= _FARTHEST_EVENT * std) & ~is_near
    events &= _are_events(np.where(events, values, np.nan), table, columns)
    keep: Flags = np.where(changed, distances <= reach, is_near | events)
    return keep


def _are_events(far: Doubles, table: Doubles, columns: Ints) -> Flags:
    """Count each column's `far` values in `table`, and say whether they are real, rare events.

    `far` has NaN in place of all other values.
    """
    far, (low, high) = np.sort(far, axis=0), table[_LOWEST_EVENT:, columns]
    new = (np.diff(far, axis=0, prepend=-np.inf) > 0) & (far != low) & (far != high)
    table[_EVENTS, columns] += new.sum(axis=0)
    table[_LOWEST_EVENT, columns] = np.fmin(low, far[0])
    table[_HIGHEST_EVENT, columns] = np.fmax(high, np.fmax.reduce(far))
    least = np.maximum(_RARE * table[COUNT, columns], _LEAST_EVENTS)
    enough: Flags = table[_EVENTS, columns] >= least
    return enough


def _moments(values: Doubles, chosen: Flags) -> tuple[Ints, Doubles, Doubles]:
    """The count, mean and variance of the `chosen` values in each column."""
    count = chosen.sum(axis=0)
    first = values[chosen.argmax(axis=0), np.arange(values.shape[1])]
    offsets = np.where(chosen, values - first, 0)
    shift, squares = (np.sum(x, axis=0) / np.maximum(count, 1) for x in (offsets, offsets**2))
    return count, first + shift, np.maximum(squares - shift**2, 0)


@kernel
def _add_batch(table: Doubles, batch: Doubles, recency: float) -> None:
    """Merge a batch's moments into the table. A long calm spell replaces all that came before."""
    for j in range(table.shape[1]):
        if batch[COUNT, j] == 0:
            continue
        _merge(table, 0, batch, j, recency)
        _merge(table, _SPELL, batch, j, 0.0)
        spell, variance = table[_SPELL + COUNT, j], table[_SPELL + VARIANCE, j]
        # Each restart takes twice as long, in case the values only move between quiet levels.
        enough = max(table[COUNT, j] / 3, _LEAST_CALM * 2.0 ** table[_RESTARTS, j])
        if variance * _CALM**2 >= table[VARIANCE, j]:
            table[_SPELL + COUNT, j] = 0
        elif spell >= enough and variance > 0:
            for row in range(_SPELL):
                table[row, j] = table[_SPELL + row, j]
            table[_SPELL + COUNT, j] = 0
            table[_RESTARTS, j] += 1


@kernel
def _merge(table: Doubles, first: int, batch: Doubles, j: int, recency: float) -> None:
    """Add a batch to the moments in the rows from `first`, as Chan, Golub and LeVeque do."""
    count = table[first + COUNT, j] + batch[COUNT, j]
    new, shift = batch[COUNT, j] / count, batch[MEAN, j] - table[first + MEAN, j]
    new = 1 - (1 - new) ** (1 + recency) if recency else new
    variance = (1 - new) * table[first + VARIANCE, j] + new * batch[VARIANCE, j]
    table[first + VARIANCE, j] = variance + new * (1 - new) * shift * shift
    table[first + MEAN, j] = batch[MEAN, j] if new == 1 else table[first + MEAN, j] + new * shift
    table[first + COUNT, j] = count
