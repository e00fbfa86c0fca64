"""What a page's script draws. charts.js reads these fields."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..content.curves import Columns

ACCENT, ORANGE, GREEN, SOFT = (f"var(--{name})" for name in ("accent", "orange", "green", "soft"))
Style = Literal["line", "dashed", "joined", "dots", "best"]


class Line(NamedTuple):
    """A run or a setting, in the charts over time."""

    name: str
    columns: Columns
    colour: str
    target: float | None = None
    goal: str = "mean_return"  # the column that is held against the target
    style: Style = "line"


class Point(NamedTuple):
    x: float
    y: float
    note: str
    low: float | None = None
    high: float | None = None


class Series(NamedTuple):
    name: str
    colour: str
    style: Style
    points: Sequence[Point]


class Plot(NamedTuple):
    """A chart over something other than time."""

    title: str
    note: str
    series: Sequence[Series]
    ticks: Mapping[float, str]  # the first and the last are near its edges
    from_zero: bool = False

    def data(self) -> dict[str, Any]:
        """For the script."""
        first, last = min(self.ticks), max(self.ticks)
        margin = max((last - first) * 0.04, 0.5)
        series = [
            own._asdict() | {"points": [point._asdict() for point in own.points]}
            for own in self.series
        ]
        return {
            "series": series,
            "levels": [],
            "span": [first - margin, last + margin],
            "ticks": list(self.ticks.items()),
            "from_zero": self.from_zero,
        }
