"""Chart the calibration, net benefit and churn of a classifier of two classes."""

import numpy as np

from diverse_tf.analysis import thresholds
from diverse_tf.analysis.calibration import calibration_curves
from diverse_tf.analysis.score_ranges import ENDS
from diverse_tf.report.plots import labels
from diverse_tf.report.plots.chart import (
    BOUNDS,
    GREY,
    GUIDE,
    MODEL,
    RED,
    RETRAINED,
    Axis,
    Chart,
    Series,
    Style,
    limits_from_zero,
)
from diverse_tf.runs.run import Run

_THRESHOLD_LABEL = "Threshold probability"
_TREAT_ALL = Style(RED, 1.3)
_TREAT_NONE = Style(GREY, 1.3)
_SHOWN_HARM = 0.2  # how far the axis reaches below no net benefit, as a share of its top


def calibration_instability(forecast: Run) -> Chart:
    """Chart the calibration curves of the model and of each retraining."""
    runs = forecast.rashomon_set
    curves = calibration_curves(runs)
    highest_risk = thresholds.highest_risk(runs)
    observed = np.vstack([curves.model, curves.retrained])
    highest_observed = float(np.nanmax(observed, initial=highest_risk))
    return Chart(
        Axis("Estimated risk", 0, highest_risk),
        Axis("Observed risk", 0, highest_observed),
        [*_series_of(curves, forecast), Series([0, 1], [0, 1], GUIDE, "Ideal")],
        labels.titled("Calibration instability", forecast),
    )


def decision_curve(forecast: Run) -> Chart:
    """Chart the net benefit of the model and of each retraining, against the threshold."""
    runs = forecast.rashomon_set
    assert runs.labels is not None
    grid = thresholds.threshold_grid(runs)
    curves = thresholds.decision_curves(runs, grid)
    treating_all = thresholds.benefit_of_treating_all(runs.labels, grid)
    _, top = limits_from_zero(np.mean(runs.labels == 1))  # no net benefit exceeds the prevalence
    bottom = -_SHOWN_HARM * top
    return Chart(
        Axis(_THRESHOLD_LABEL, 0, thresholds.highest_risk(runs)),
        Axis("Net benefit", bottom, top),
        [
            *_series_of(curves, forecast),
            Series(grid, treating_all, _TREAT_ALL, "Treat all"),
            Series([0, 1], 0, _TREAT_NONE, "Treat none"),
            *labels.threshold_mark(forecast, bottom, top),
        ],
        labels.titled("Decision curve instability", forecast),
        legend_corner="upper right",
    )


def churn_by_threshold(forecast: Run) -> Chart:
    """Chart the share of the decisions that a retraining changes, against the threshold."""
    runs = forecast.rashomon_set
    grid = thresholds.threshold_grid(runs)
    churn = thresholds.churn_by_threshold(runs, grid)
    mean = churn.mean(axis=0)
    bounds = np.quantile(churn, ENDS, axis=0)
    limits = limits_from_zero(mean, bounds)
    return Chart(
        Axis(_THRESHOLD_LABEL, 0, thresholds.highest_risk(runs)),
        Axis("Decisions that a retraining changes", *limits, "share"),
        [
            Series(grid, mean, MODEL, "Expected"),
            Series(grid, bounds, BOUNDS, "95% range"),
            *labels.threshold_mark(forecast, *limits),
        ],
        labels.titled("Changes by threshold", forecast),
        legend_corner="upper right",
    )


def _series_of(curves: thresholds.Curves, forecast: Run) -> list[Series]:
    model_label = "Developed model"
    if forecast.summary["folds"]:
        model_label += ", cross-validated"
    return [
        Series(curves.x, curves.retrained, RETRAINED, labels.retrained_label(forecast)),
        Series(curves.x, curves.model, MODEL, model_label),
    ]
