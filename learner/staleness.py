"""How many versions behind the learner each sample was."""

import math
from typing import Annotated

import msgspec
import numpy as np

from ..core.arrays import Ints
from ..replay.sources import Batch


class StalenessSummary(msgspec.Struct, frozen=True):
    """The staleness of a run's samples, as its summary gives it."""

    mean: float
    max: int
    histogram: dict[Annotated[str, msgspec.Meta(pattern="^[0-9]+$")], int]  # of the samples


class Staleness(msgspec.Struct):
    """The number of samples at each staleness."""

    counts: dict[int, int] = msgspec.field(default_factory=dict)
    # What `counts` leaves out in all: `add_many` rounds down, and `add` rounds up.
    rounded_off: int = 0
    largest: int = 0  # of the samples that were rounded down

    def add(self, staleness: float, samples: int) -> None:
        """Count a number of samples that had this staleness. A negative number takes them back."""
        whole = math.ceil(staleness)
        self.rounded_off -= round((whole - staleness) * samples)
        self.counts[whole] = self.counts.get(whole, 0) + samples
        if not self.counts[whole]:
            del self.counts[whole]

    def add_many(self, staleness: Ints) -> None:
        """Count a sample for each entry, rounded down to a power of two to keep `counts` small."""
        self.rounded_off += int(staleness.sum())
        self.largest = max(self.largest, int(staleness.max(initial=0)))
        for bits, samples in enumerate(np.bincount(np.frexp(staleness)[1]).tolist()):
            if samples:
                self.add(2**bits // 2, samples)
                self.rounded_off -= 2**bits // 2 * samples

    @property
    def samples(self) -> int:
        """The number of samples counted."""
        return sum(self.counts.values())

    @property
    def mean(self) -> float:
        """The mean staleness of the samples, or 0 without any."""
        total = self.rounded_off + sum(lag * count for lag, count in self.counts.items())
        return total / max(self.samples, 1)

    @property
    def max(self) -> int:
        """The largest staleness, or 0 without any samples."""
        return max([self.largest, *self.counts])

    def summary(self) -> StalenessSummary:
        """The mean, the maximum and the histogram."""
        histogram = {str(lag): self.counts[lag] for lag in sorted(self.counts)}
        return StalenessSummary(self.mean, self.max, histogram)


def count_batch(batch: Batch, version: int, fresh: Staleness, replayed: Staleness) -> None:
    """Count the staleness of a batch that `version` trained on, fresh and replayed steps apart."""

    def behind(acted: int) -> float:
        return version - acted + batch.unfinished.get(acted, 0)

    for item in batch.fresh:
        fresh.add(behind(item.version), len(item.steps))
    for own, counted in batch.late:
        fresh.add(behind(own), 1)
        fresh.add(behind(counted), -1)
    if drawn := batch.draws or batch.replayed:
        replayed.add_many(version - drawn.versions)
