"""Chart how far retraining moves single rows, as Riley and Collins (2023) do."""

from diverse_tf.analysis.instability import (
    band_means,
    instability_index,
    model_scores,
    retrained_scores,
)
from diverse_tf.report.plots import labels
from diverse_tf.report.plots.chart import (
    BLUE,
    BOUNDS,
    LIGHT_BLUE,
    Axis,
    Chart,
    Series,
    Style,
    limits_around,
    limits_from_zero,
)
from diverse_tf.runs.run import Run

_ROWS = Style(BLUE, 3, "dots", opacity=0.5)
_DIAGONAL = Style(BLUE, 1)
_FEW_DOTS = 10_000


def prediction_instability(forecast: Run) -> Chart:
    """Chart each retraining's score of a row against the model's."""
    runs = forecast.rashomon_set
    model, retrained = retrained_scores(runs)
    # The 95% range of each row's retrained scores, averaged within bands of the model's score.
    bounds = band_means(model_scores(runs), forecast.forecast_columns[["score_low", "score_high"]])
    limits = limits_around(model, retrained)
    cloud = Style(LIGHT_BLUE, 2, "dots", opacity=0.5 if retrained.size <= _FEW_DOTS else 0.15)
    return Chart(
        Axis(labels.model_score_label(forecast), *limits),
        Axis(f"{labels.score_noun(forecast)} from {labels.retrained_noun(forecast)}", *limits),
        [
            Series(model, retrained, cloud, labels.retrained_label(forecast)),
            Series(limits, limits, _DIAGONAL, "No change"),
            Series(bounds["score"], bounds[["score_low", "score_high"]].T, BOUNDS, "95% range"),
        ],
        labels.titled("Prediction instability", forecast),
    )


def classification_instability(forecast: Run) -> Chart:
    """Chart the share of the retrainings that change a row's decision, against its score."""
    runs = forecast.rashomon_set
    scores = model_scores(runs)
    index = instability_index(runs)
    limits = limits_around(0, 1)
    return Chart(
        Axis(labels.model_score_label(forecast), *limits_around(scores)),
        Axis("Classification instability index", *limits),
        [*labels.threshold_mark(forecast, *limits), Series(scores, index, _ROWS)],
        labels.titled("Classification instability", forecast),
        legend_corner="upper right",
    )


def mape(forecast: Run) -> Chart:
    """Chart the mean absolute change of a row's score, against that score."""
    runs = forecast.rashomon_set
    scores = model_scores(runs)
    changes = forecast.forecast_columns["score_change" if runs.task.decides else "expected_change"]
    limits = limits_around(scores)
    mean = changes.mean()
    return Chart(
        Axis(labels.model_score_label(forecast), *limits),
        Axis("Mean absolute prediction error (MAPE)", *limits_from_zero(changes)),
        [Series(scores, changes, _ROWS), Series(limits, mean, BOUNDS, f"Average {mean:.3g}")],
        labels.titled("MAPE instability", forecast),
    )
