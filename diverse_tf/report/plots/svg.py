"""Draw a `Chart` as a small SVG image, so that a page needs no Matplotlib."""

import base64
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.report.plots.chart import Axis, Chart, Series
from diverse_tf.report.templating import template

MOST_LINES = 50  # of one series

_MOST_DOTS = 2500
_MOST_TICKS = 6
# Lengths are in thirds of a pixel, so that whole numbers are exact enough.
_PER_PIXEL = 3
_WIDTH = 1080
_PLOT_HEIGHT = 630
_LINE_HEIGHT = 48
_LETTER_WIDTH = 20
_KEY_WIDTH = 66
_GAP = 18


class Tick(NamedTuple):
    """A tick has a place in the image, and a text."""

    place: int
    text: str


@dataclass(frozen=True)
class _Scale:
    """A scale maps an axis to the stretch of the image from `start` to `end`."""

    axis: Axis
    start: int
    end: int

    def places(self, values: Any) -> np.ndarray:
        share = self.axis.share_of_length(values)
        return np.rint(self.start + share * (self.end - self.start))

    def ticks(self) -> list[Tick]:
        texts = tick_texts(self.axis)
        return [Tick(int(self.places(value)), text) for value, text in texts.items()]


def image_url(chart: Chart) -> str:
    """Return the chart as a data URL."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg(chart).encode()).decode()}"


def svg(chart: Chart) -> str:
    """Return the chart as an SVG document. Its title is left to the page."""
    legend = _legend(chart)
    top = max((entry["y"] for entry in legend), default=0) + _LINE_HEIGHT
    bottom = top + _PLOT_HEIGHT
    longest_tick = max(map(len, tick_texts(chart.y).values()))
    left = _LINE_HEIGHT + 2 * _GAP + _LETTER_WIDTH * longest_tick
    x = _Scale(chart.x, left, _WIDTH - 3 * _GAP)
    y = _Scale(chart.y, bottom, top)
    return template("chart.svg").render(
        width=_WIDTH,
        height=bottom + 2 * _LINE_HEIGHT + _GAP,
        per_pixel=_PER_PIXEL,
        x=x,
        y=y,
        legend=legend,
        drawn=[(series.style, _paths(series, x, y)) for series in chart.series],
    )


def tick_texts(axis: Axis) -> dict[float, str]:
    """Return the texts of an axis's ticks by their values, which are round numbers."""
    if axis.names:
        return dict(enumerate(axis.names))
    values = axis.log_ticks() if axis.is_log else _even_ticks(axis)
    return {value: axis.text_of(value) for value in values}


def _even_ticks(axis: Axis) -> list[float]:
    least_step = (axis.end - axis.start) / _MOST_TICKS
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
    if axis.unit == "count":
        step = max(step, 1)
    # The slack keeps a tick at the very end, which rounding could push outside.
    first = math.ceil(axis.start / step - 1e-9)
    last = math.floor(axis.end / step + 1e-9)
    return [number * step for number in range(first, last + 1)]


def _legend(chart: Chart) -> list[dict[str, Any]]:
    """Place the legend's entries above the plot, in as many lines as they need."""
    entries: list[dict[str, Any]] = []
    x = _GAP
    y = _LINE_HEIGHT // 2
    for series in chart.series:
        if not series.label:
            continue
        width = _KEY_WIDTH + _LETTER_WIDTH * len(series.label)
        if entries and x + width > _WIDTH:
            x = _GAP
            y += _LINE_HEIGHT
        entries.append({"x": x, "y": y, "style": series.style, "label": series.label})
        x += width + _GAP
    return entries


def _paths(series: Series, x_scale: _Scale, y_scale: _Scale) -> list[str]:
    """Return the path of each of a series' lines, or one path for all its dots."""
    x, y = (values[:MOST_LINES] for values in series.coordinates())
    lines = np.stack([x_scale.places(x), y_scale.places(y)], axis=-1)
    if series.style.mark == "dots":
        return [_dots_path(lines[0])]
    return [_line_path(points) for points in lines]


def _line_path(points: np.ndarray) -> str:
    """Return a path through the points, with a gap at each that is missing."""
    present = np.flatnonzero(np.isfinite(points).all(axis=1))
    stretches = np.split(present, np.flatnonzero(np.diff(present) > 1) + 1)
    path = ""
    for stretch in stretches:
        if len(stretch) > 1:
            start = points[stretch[0]]
            moves = np.diff(points[stretch], axis=0)
            path += f"M{_numbers(start)}l{_numbers(moves)}"
    return path


def _dots_path(points: np.ndarray) -> str:
    """Return a path of dots, each a line of no length with a round cap.

    Where they crowd, one stands for each cell of a grid. Unlike a sample, that keeps the outliers.
    """
    dots = points[np.isfinite(points).all(axis=1)].astype(np.int64)
    dots = dots[np.random.default_rng(0).permutation(len(dots))]  # or the kept ones form a lattice
    cell = _PER_PIXEL
    while len(dots) > _MOST_DOTS:
        columns, rows = (dots // cell).T
        # Pack a cell's column and row into one integer, and keep the first dot of each cell.
        _, kept = np.unique(columns * 2**20 + rows, return_index=True)
        dots = dots[np.sort(kept)]
        cell += _PER_PIXEL
    return "".join(f"M{x} {y}h0" for x, y in dots.tolist())


def _numbers(values: np.ndarray) -> str:
    return " ".join(map(str, values.astype(np.int64).ravel().tolist()))
