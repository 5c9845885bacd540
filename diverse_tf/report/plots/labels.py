"""Name what several plots show, in Riley and Collins's (2023) terms where they apply."""

from diverse_tf.analysis.risk_metrics import gives_risks
from diverse_tf.report.plots.chart import GUIDE, Series
from diverse_tf.runs.names import class_name
from diverse_tf.runs.run import Run


def score_noun(forecast: Run) -> str:
    """Return what a row's score is called on an axis."""
    runs = forecast.rashomon_set
    if gives_risks(runs):
        return "Estimated risk"
    return "Probability" if runs.classifies else "Prediction"


def model_score_label(forecast: Run) -> str:
    """Return the label of an axis that has the scores of the user's model."""
    return f"{score_noun(forecast)} from the developed model"


def retrained_noun(forecast: Run) -> str:
    """Return what the retrainings are called."""
    return "bootstrap models" if forecast.summary["forecast"]["resample"] else "retrained models"


def retrained_label(forecast: Run) -> str:
    """Return the legend's entry for the retrainings."""
    return retrained_noun(forecast).capitalize()


def titled(title: str, forecast: Run) -> str:
    """Return a plot's title, with the class whose probability it shows."""
    runs = forecast.rashomon_set
    if gives_risks(runs):
        return f"{title}: risk of {class_name(forecast.summary, 1)!r}"
    return f"{title}: the decided class" if runs.classifies else title


def threshold_mark(forecast: Run, bottom: float, top: float) -> list[Series]:
    """Return a vertical line from `bottom` to `top` at the threshold of a binary decision.

    The list is empty unless all models share one threshold. They do not if each selects its top
    scores, or if some decide by a rule of their own (`own_decisions`).
    """
    runs = forecast.rashomon_set
    if not runs.task.is_binary or runs.task.top_share is not None or runs.own_decisions is not None:
        return []
    threshold = 0.5 if runs.threshold is None else runs.threshold
    return [Series(threshold, [bottom, top], GUIDE, f"Threshold {threshold:g}")]
