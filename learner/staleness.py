"""How many versions behind the learner each sample was."""

import msgspec


class Staleness(msgspec.Struct):
    """The number of samples at each staleness."""

    counts: dict[int, int] = msgspec.field(default_factory=dict)

    def add(self, staleness: int, samples: int) -> None:
        """Count samples."""
        self.counts[staleness] = self.counts.get(staleness, 0) + samples

    @property
    def samples(self) -> int:
        """All that were counted."""
        return sum(self.counts.values())

    @property
    def mean(self) -> float:
        """The mean over samples; 0 before any."""
        return sum(lag * count for lag, count in self.counts.items()) / max(self.samples, 1)

    @property
    def max(self) -> int:
        """The largest; 0 before any."""
        return max(self.counts, default=0)

    def summary(self) -> dict[str, object]:
        """The mean, the maximum, and the histogram from staleness to samples."""
        histogram = {str(lag): self.counts[lag] for lag in sorted(self.counts)}
        return {"mean": self.mean, "max": self.max, "histogram": histogram}
