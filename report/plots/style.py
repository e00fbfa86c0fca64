"""The look that all pictures share."""

import contextlib
import io
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ...core.files import write_whole
from ...trainer.display import brief
from ..content.curves import Columns

GREY = "#777777"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is just a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
}


def count_ticks(axis: Any) -> None:
    """Label an axis with counts such as 1.2M."""
    axis.set_major_formatter(lambda value, _: brief(value))


def draw_curve(panel: Any, columns: Columns, x: str, y: str, **style: Any) -> Any:
    """Draw the column `y` against the column `x`, and return the line."""
    return panel.plot(np.array(columns[x], float), np.array(columns.get(y, ()), float), **style)[0]


def draw_band(panel: Any, columns: Columns, x: str, y: str, **style: Any) -> None:
    """Fill the space between the lowest and the highest values of `y`, if they are known."""
    if f"{y}:low" in columns:
        sides = np.array([columns[x], columns[f"{y}:low"], columns[f"{y}:high"]], float)
        panel.fill_between(*sides, linewidth=0, **style)


@contextlib.contextmanager
def picture(path: Path, title: str, footer: str, rows: int, columns: int) -> Iterator[list[Any]]:
    """Yield a grid of axes to draw on, and then save it as a PNG. It needs no display."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((max(4.2 * columns, 10), 3.2 * rows + 1), layout="constrained")
        width = int(figure.get_figwidth())
        figure.suptitle(textwrap.fill(title, 9 * width), fontweight="bold")
        lines = (textwrap.fill(line, 15 * width) for line in footer.splitlines())
        figure.supxlabel("\n".join(lines), fontsize=8, color=GREY)
        yield list(figure.subplots(rows, columns, squeeze=False).ravel())
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=110)
    write_whole(path, png.getvalue())
