"""The data of a page's charts. templates/charts.js reads these fields, and draws them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from ..content.curves import Columns

ACCENT, ORANGE, GREEN, SOFT = (f"var(--{name})" for name in ("accent", "orange", "green", "soft"))
Style = Literal["line", "dashed", "joined", "dots", "best"]


class Line(NamedTuple):
    """A run or a setting, as a line in the charts over steps or seconds."""

    name: str
    columns: Columns
    colour: str
    target: float | None = None
    goal: str = "mean_return"  # the column that is held against the target
    style: Style = "line"


class Point(msgspec.Struct):
    """A point of a `Plot`, with any interval around it."""

    x: float
    y: float
    note: str  # shown when it is pointed at
    low: float | None = None
    high: float | None = None


class Series(msgspec.Struct):
    """The points of a `Plot` that share a name, a colour and a style."""

    name: str
    colour: str
    style: Style
    points: Sequence[Point]


class Plot(NamedTuple):
    """A chart over something other than steps or seconds."""

    title: str
    note: str
    series: Sequence[Series]
    ticks: Mapping[float, str]  # the first and the last are near its edges
    from_zero: bool = False

    def data(self) -> dict[str, Any]:
        """The plot as the script takes it."""
        first, last = min(self.ticks), max(self.ticks)
        margin = max((last - first) * 0.04, 0.5)
        return {
            "series": msgspec.to_builtins(self.series),
            "levels": [],
            "span": [first - margin, last + margin],
            "ticks": list(self.ticks.items()),
            "from_zero": self.from_zero,
        }
