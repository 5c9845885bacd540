"""Define `Chart`, which says what a plot shows and leaves the drawing to others."""

import math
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
# The leading digits of a logarithmic axis's ticks, from the most to the fewest.
_LOG_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,))
_MOST_LOG_TICKS = 6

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
ESTIMATE = Style(BLUE, 6, "dots")
INTERVAL = Style(LIGHT_BLUE, 2.5)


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
        is_log: whether equal factors take equal lengths. Its ends are then above 0.
    """

    label: str
    start: float
    end: float
    unit: Unit = "number"
    names: Sequence[str] = ()
    is_log: bool = False

    def share_of_length(self, values: ArrayLike) -> np.ndarray:
        """Return how far along the axis each value lies, from 0 at its start to 1 at its end."""
        scale = np.log if self.is_log else np.asarray
        return (scale(values) - scale(self.start)) / (scale(self.end) - scale(self.start))

    def log_ticks(self) -> list[float]:
        """Return a few round numbers between the ends of a logarithmic axis."""
        powers = range(math.floor(math.log10(self.start)), math.ceil(math.log10(self.end)) + 1)
        for steps in _LOG_STEPS:
            values = [step * 10.0**power for power in powers for step in steps]
            ticks = [value for value in values if self.start <= value <= self.end]
            if len(ticks) <= _MOST_LOG_TICKS:
                break
        return ticks

    def text_of(self, value: float) -> str:
        """Return the text of a tick at this round number."""
        return f"{100 * value:.10g}%" if self.unit == "share" else f"{value:,.10g}"


@dataclass(frozen=True, eq=False)
class Chart:
    """A chart holds the axes and the series, of which the last is drawn on top."""

    x: Axis
    y: Axis
    series: Sequence[Series]
    title: str = ""
    legend_corner: Literal["upper left", "upper right", "lower left", "lower right"] = "upper left"


def limits_around(*values: ArrayLike) -> tuple[float, float]:
    """Return the ends of an axis that shows all these values, with a margin."""
    low = min(float(np.nanmin(part)) for part in values)
    high = max(float(np.nanmax(part)) for part in values)
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def limits_from_zero(*values: ArrayLike) -> tuple[float, float]:
    """Return the ends of an axis that starts at 0 and shows all these values."""
    return 0.0, limits_around(0, *values)[1]


def log_limits(*values: ArrayLike, least_span: float = 1.0) -> tuple[float, float]:
    """Return the ends of a logarithmic axis that shows all these values, with a margin.

    It reaches further down if its ends would differ by less than the factor `least_span`.
    """
    low, high = np.exp(limits_around(*(np.log(np.asarray(part, float)) for part in values)))
    return min(low, high / least_span), high
