"""Chart the models that a review has tried, by their accuracy and by what they were to improve."""

import pandas as pd

from diverse_tf.report.plots.chart import (
    BLUE,
    GREY,
    GUIDE,
    LIGHT_BLUE,
    RED,
    Axis,
    Chart,
    Series,
    Style,
    Unit,
    limits_around,
)

# The label and the unit of each column that is charted.
CHARTED: dict[str, tuple[str, Unit]] = {
    "expected_churn": ("Decisions that a retraining changes", "share"),
    "impact_ratio": ("Impact ratio: 1 is equal rates", "number"),
}


def against_accuracy(table: pd.DataFrame, column: str, limit: float | None) -> Chart | None:
    """Chart a `column` of the table of alternatives, or return None if no candidate has it."""
    table = table.dropna(subset=[column, "accuracy"])
    is_yours = table["goal"].isna()
    if is_yours.all():
        return None
    is_other = ~is_yours & ~table["recommended"]
    groups = [
        (is_other & ~table["as_good"], Style(GREY, 4, "dots"), "Fits worse"),
        (is_other & table["as_good"], Style(LIGHT_BLUE, 5, "dots"), "Fits as well"),
        (is_yours, Style(BLUE, 9, "dots"), "Yours"),
        (table["recommended"], Style(RED, 9, "dots"), "Recommended"),
    ]
    y_limits = limits_around(table["accuracy"])
    x_limits = limits_around(table[column], *([] if limit is None else [limit]))
    series = [] if limit is None else [Series(limit, y_limits, GUIDE, "Limit")]
    series += [
        Series(table[column][rows], table["accuracy"][rows], style, label)
        for rows, style, label in groups
        if rows.any()
    ]
    label, unit = CHARTED[column]
    return Chart(Axis(label, *x_limits, unit), Axis("Accuracy", *y_limits, "share"), series)
