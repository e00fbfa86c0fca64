"""The difference between two players on the same episodes."""

import math
import statistics
from collections.abc import Sequence

import msgspec


class Paired(msgspec.Struct, frozen=True):
    """A mean difference and its 95% interval. One pair has no interval, and none no mean."""

    difference: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, ours: Sequence[float], theirs: Sequence[float]) -> "Paired":
        """By Student's t."""
        from scipy import special  # late, or each run would wait for it

        gaps = [one - other for one, other in zip(ours, theirs, strict=True)]
        if len(gaps) < 2:
            return cls(*gaps)
        mean, error = statistics.fmean(gaps), statistics.stdev(gaps) / math.sqrt(len(gaps))
        reach = float(special.stdtrit(len(gaps) - 1, 0.975)) * error
        return cls(mean, mean - reach, mean + reach)

    def sentence(self, subject: str, baseline: str) -> str:
        """Whether the subject is better, and by how much."""
        if self.difference is None:
            return f"{subject} cannot be held against {baseline}, since a score is unknown."
        gap = f"{self.difference:+.4g}"
        if self.low is None or self.high is None:
            return f"{subject} differs from {baseline} by {gap}, but one score shows nothing."
        verb = "beats" if self.low > 0 else "loses to" if self.high < 0 else "can't be told from"
        interval = f"95% interval {self.low:+.4g} to {self.high:+.4g}"
        return f"{subject} {verb} {baseline}: the difference is {gap} ({interval})."
