"""Draw a `Chart` with Matplotlib, which is slow to import: load this file only to draw."""

from typing import Any

import matplotlib.axis
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from diverse_tf.errors import DiverseError
from diverse_tf.report.plots.chart import Axis, Chart, Series

# Names come from the user's data, where a dollar sign starts no formula.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_SIZE = (6.0, 4.4)
_INCHES_PER_NAME = 0.26
_MOST_VECTOR_DOTS = 5000


def draw(chart: Chart, axes: Axes | None) -> Axes:
    """Draw the chart on `axes`, or on those of a new pyplot figure, and return them."""
    if axes is None:
        axes = _new_axes(chart)
    elif not isinstance(axes, Axes):
        raise DiverseError(f"ax must be one Matplotlib Axes, not {type(axes).__name__}.")
    for series in chart.series:
        _draw_series(axes, series)
    axes.set_title(chart.title, **_PLAIN_TEXT)
    if chart.x.is_log:
        axes.set_xscale("log")
    if chart.y.is_log:
        axes.set_yscale("log")
    _set_up(axes.xaxis, chart.x)
    _set_up(axes.yaxis, chart.y)
    axes.set_xlim(chart.x.start, chart.x.end)
    axes.set_ylim(chart.y.start, chart.y.end)
    axes.spines[["top", "right"]].set_visible(False)
    if any(series.label for series in chart.series):
        legend = axes.legend(loc=chart.legend_corner, fontsize="small", edgecolor="none")
        for text in legend.get_texts():
            text.set(**_PLAIN_TEXT)
        for handle in legend.get_lines():
            handle.set(alpha=1, markersize=4)  # a single faint dot or line would not be seen
    return axes


def _new_axes(chart: Chart) -> Axes:
    # A figure of pyplot's is one that a notebook or `plt.show()` displays.
    from matplotlib import pyplot

    width, height = _SIZE
    height = max(height, 1.2 + _INCHES_PER_NAME * len(chart.y.names))
    _, axes = pyplot.subplots(figsize=(width, height), layout="constrained")
    return axes


def _draw_series(axes: Axes, series: Series) -> None:
    style = series.style
    x, y = series.coordinates()
    look: dict[str, Any] = {"color": style.colour, "alpha": style.opacity}
    if style.mark == "dots":
        look |= {"linestyle": "", "marker": "o", "markersize": style.size, "markeredgewidth": 0}
        look["rasterized"] = x.size > _MOST_VECTOR_DOTS
    else:
        look |= {"linestyle": "--" if style.mark == "dashes" else "-", "linewidth": style.size}
    lines = axes.plot(x.T, y.T, **look)
    if series.label:
        lines[0].set_label(series.label)


def _set_up(drawn: matplotlib.axis.Axis, axis: Axis) -> None:
    """Give Matplotlib's axis `drawn` the label and the kind of ticks that `axis` describes."""
    drawn.set_label_text(axis.label, **_PLAIN_TEXT)
    if axis.names:
        drawn.set_ticks(range(len(axis.names)), axis.names, **_PLAIN_TEXT)
    elif axis.is_log:
        ticks = axis.log_ticks()
        drawn.set_ticks(ticks, [*map(axis.text_of, ticks)])
        drawn.set_ticks([], minor=True)
    elif axis.unit == "share":
        drawn.set_major_formatter(lambda value, _: axis.text_of(value))
    elif axis.unit == "count":
        drawn.set_major_locator(MaxNLocator(integer=True))
