"""Chart the churn against the number of training rows."""

import pandas as pd

from diverse_tf.report.plots.chart import (
    ESTIMATE,
    INTERVAL,
    MODEL,
    RED,
    Axis,
    Chart,
    Series,
    Style,
    log_limits,
)
from diverse_tf.runs.run import Run

_LIGHT_RED = "#e5b9b5"
_EXTRAPOLATED = Style(RED, 1.5, "dashes")
_EXTRAPOLATED_DOTS = Style(RED, ESTIMATE.size, "dots")
_EXTRAPOLATED_INTERVAL = Style(_LIGHT_RED, INTERVAL.size)
_LEAST_SPAN = 4  # of the churn's axis, as a factor, so that a flat curve looks flat


def learning_curve(run: Run) -> Chart:
    """Chart the measured churn with its intervals, and its extrapolation, on logarithmic axes."""
    curve = run.learning_curve
    assert curve
    measured = pd.DataFrame(curve["measured"])
    beyond = pd.DataFrame(curve["extrapolated"])
    points = pd.concat([measured, beyond])
    onward = points[len(measured) - 1 :]
    # The forecast's interval may start at 0, which a logarithmic axis cannot show.
    measured["low"] = measured["low"].clip(lower=points["value"].min() / _LEAST_SPAN)
    ends = ["low", "high"]
    y_limits = log_limits(measured[ends], beyond[ends], least_span=_LEAST_SPAN)
    if curve["metric"] == "expected_churn":
        y_axis = Axis("Decisions that a retraining changes", *y_limits, "share", is_log=True)
    else:
        y_axis = Axis("Mean absolute change of a prediction", *y_limits, is_log=True)
    return Chart(
        Axis("Training rows", *log_limits(points["rows"]), "count", is_log=True),
        y_axis,
        [
            Series(measured[["rows"]], measured[ends], INTERVAL, "95% interval"),
            Series(beyond[["rows"]], beyond[ends], _EXTRAPOLATED_INTERVAL, "Likely range"),
            Series(measured["rows"], measured["value"], MODEL, "Measured"),
            Series(onward["rows"], onward["value"], _EXTRAPOLATED, "Extrapolated"),
            Series(measured["rows"], measured["value"], ESTIMATE),
            Series(beyond["rows"], beyond["value"], _EXTRAPOLATED_DOTS),
        ],
        "Would more data help?",
        legend_corner="lower left",
    )
