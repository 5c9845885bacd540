"""Define `Chart`, which says what a plot shows and leaves the drawing to others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

BLUE = "#14487a"
LIGHT_BLUE = "#6f9fce"
RED = "#b3362b"
GREY = "#6b7280"

_MARGIN = 0.04

Unit = Literal["number", "share", "count"]


@dataclass(frozen=True)
class Style:
    """A style says how a series looks. `size` is a line's width or a dot's diameter, in points."""

    colour: str
    size: float = 1.5
    mark: Literal["line", "dashes", "dots"] = "line"
    opacity: float = 1.0


MODEL = Style(BLUE, 2)
RETRAINED = Style(LIGHT_BLUE, 0.7, opacity=0.4)
BOUNDS = Style(RED, 1.3, "dashes")
GUIDE = Style(GREY, 1, "dashes")


@dataclass(frozen=True, eq=False)
class Series:
    """A series is some dots or lines in one style. With a `label`, the legend has it.

    `x` and `y` broadcast to (points,), or for several lines to (lines, points). NaN leaves a gap.
    """

    x: ArrayLike
    y: ArrayLike
    style: Style
    label: str = ""

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y, both as (lines, points). All the dots count as one line."""
        x, y = np.broadcast_arrays(np.asarray(self.x, float), np.asarray(self.y, float))
        if self.style.mark == "dots":
            return x.reshape(1, -1), y.reshape(1, -1)
        return np.atleast_2d(x), np.atleast_2d(y)


@dataclass(frozen=True)
class Axis:
    """An axis runs from `start` to `end`.

    Attributes:
        unit: a share is shown as a percentage, and a count has whole ticks.
        names: for an axis of categories, those of the positions 0, 1, and so on.
    """

    label: str
    start: float
    end: float
    unit: Unit = "number"
    names: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Chart:
    """A chart holds the axes and the series, of which the last is drawn on top."""

    x: Axis
    y: Axis
    series: Sequence[Series]
    title: str = ""
    legend_corner: Literal["upper left", "upper right", "lower right"] = "upper left"


def limits_around(*values: ArrayLike) -> tuple[float, float]:
    """Return the ends of an axis that shows all these values, with a margin."""
    low = min(float(np.nanmin(part)) for part in values)
    high = max(float(np.nanmax(part)) for part in values)
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def limits_from_zero(*values: ArrayLike) -> tuple[float, float]:
    """Return the ends of an axis that starts at 0 and shows all these values."""
    return 0.0, limits_around(0, *values)[1]
