"""A part of the page, and its chart."""

import base64
import io
import warnings
from typing import Any, NamedTuple

import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2463a6", "#d9730d", "#8a8f98"
STYLE: Any = {
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, "#2e8b57", "#a23b72", "#6f5bb5", "#b39700"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "font.size": 9,
    "lines.markersize": 4,
    "text.parse_math": False,  # a name from the log may hold dollar signs
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "dib",
}
LONGEST_NAME = 32


class Section(NamedTuple):
    """One part of the page: a title and a paragraph, with an optional chart and table."""

    title: str
    text: str
    figure: Figure | None = None
    table: pd.DataFrame | None = None

    @property
    def picture(self) -> str | None:
        """Return the chart as the data URL of an SVG image, or None if there is no chart.

        The page shows it in an `img` element, where an SVG cannot run a script.
        """
        if not self.figure:
            return None
        with warnings.catch_warnings(action="ignore"):  # only the browser needs the missing glyphs
            self.figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def panels(count: int = 1, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its `count` axes, which are laid out in rows of up to four."""
    rows = -(-count // 4)
    figure = Figure((9, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, -(-count // rows), n + 1) for n in range(count)]


def as_percent(*axes: Any) -> None:
    """Label the ticks of each x or y axis as percentages."""
    for axis in axes:
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):g}%")


def ranked_bars(axes: Axes, values: pd.Series, title: str, bar_count: int = 10) -> None:
    """Draw the `bar_count` greatest values as horizontal bars, with the greatest at the top."""
    top = values.nlargest(bar_count)
    names = [n if len(n) <= LONGEST_NAME else f"{n[: LONGEST_NAME - 1]}…" for n in top.index]
    axes.barh(range(len(top)), top, tick_label=names)
    axes.set(title=title, ylim=(bar_count - 0.4, -0.6))
    axes.locator_params("x", nbins=4)
    axes.grid(False, axis="y")
