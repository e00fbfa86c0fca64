"""The difference between two players, from pairs of episodes."""

import math
import statistics
from collections.abc import Sequence

import msgspec


class Paired(msgspec.Struct, frozen=True):
    """A mean difference and its 95% interval. One pair has no interval, however often it comes."""

    difference: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, ours: Sequence[float], theirs: Sequence[float], among: int = 1) -> "Paired":
        """Compare pairs by Student's t. The interval holds for `among` such tests at once."""
        from scipy import special  # late, or each run would wait for it

        gaps = [one - other for one, other in zip(ours, theirs, strict=True)]
        if len(set(zip(ours, theirs, strict=True))) < 2:
            return cls(*gaps[:1])
        mean, error = statistics.fmean(gaps), statistics.stdev(gaps) / math.sqrt(len(gaps))
        reach = float(special.stdtrit(len(gaps) - 1, 1 - 0.025 / among)) * error
        return cls(mean, mean - reach, mean + reach)

    def sentence(self, subject: str, baseline: str) -> str:
        """A sentence that says whether the subject beats the baseline, and by how much."""
        if self.difference is None:
            return f"{subject} cannot be held against {baseline}, since a score is unknown."
        gap = f"{self.difference:+.4g}"
        if self.low is None or self.high is None:
            return (
                f"{subject} differs from {baseline} by {gap}. There is no interval, since there "
                "was only one pair of scores, or the same pair each time."
            )
        verb = "beats" if self.low > 0 else "loses to" if self.high < 0 else "can't be told from"
        interval = f"95% interval {self.low:+.4g} to {self.high:+.4g}"
        return f"{subject} {verb} {baseline}: the difference is {gap} ({interval})."
