"""Chart what a retraining changes for each group."""

import textwrap

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import SMALL
from diverse_tf.report.plots.chart import (
    ESTIMATE,
    GUIDE,
    INTERVAL,
    Axis,
    Chart,
    Series,
    limits_from_zero,
)
from diverse_tf.retraining.churn import metric_of
from diverse_tf.runs.run import Run

_MOST_GROUPS = 25
_LONGEST_NAME = 40


def groups(forecast: Run) -> Chart:
    """Chart each group's expected churn, or a regression's expected change, with its interval."""
    metric = metric_of(forecast.rashomon_set)
    columns = forecast.annotations.grouped(forecast.annotations.groups).columns
    # Leave out the intersections, such as sex × race.
    of_one_column = forecast.groups[forecast.groups["grouping"].isin(columns)]
    shown = of_one_column.nlargest(_MOST_GROUPS, "rows").sort_index()
    places = np.arange(len(shown))
    intervals = shown[[f"{metric}_low", f"{metric}_high"]].to_numpy()
    overall = forecast.summary[metric]
    # A tiny group's interval runs off the axis, or it would squeeze all the others into a corner.
    is_small = (shown["rows"] < SMALL).to_numpy()
    sizing = intervals if is_small.all() else intervals[~is_small]
    x_limits = limits_from_zero(sizing, shown[metric], overall)
    # The first group is at the top, and the space below the last is the legend's.
    y_limits = (1.2 * len(shown), -0.6)
    if forecast.rashomon_set.task.decides:
        x_axis = Axis("Decisions that a retraining changes", *x_limits, "share")
        title = "Churn by group"
    else:
        x_axis = Axis("Mean absolute change of a prediction", *x_limits)
        title = "Change by group"
    if len(shown) < len(of_one_column):
        title += f": the largest {len(shown)} of {len(of_one_column):,}"
    return Chart(
        x_axis,
        Axis("", *y_limits, names=_names(shown)),
        [
            Series(overall, y_limits, GUIDE, "All rows"),
            Series(intervals, places[:, None], INTERVAL, "95% interval"),
            Series(shown[metric], places, ESTIMATE),
        ],
        title,
        legend_corner="lower right",
    )


def _names(lines: pd.DataFrame) -> list[str]:
    """Return each group's column, name and size."""
    names = []
    for column, group, rows in lines[["grouping", "group", "rows"]].itertuples(index=False):
        name = textwrap.fill(f"{column}: {group}", _LONGEST_NAME, max_lines=2, placeholder="…")
        names.append(f"{name} (n = {rows:,})")
    return names
