"""Judge a model that is used with a risk threshold, for which the error rate says little."""

from collections.abc import Callable
from typing import Any

import numpy as np

from diverse_tf.analysis.calibration import calibration_slope
from diverse_tf.analysis.score_ranges import ENDS
from diverse_tf.data.files.spill import each
from diverse_tf.sets.guarded_figures import FIGURES, Outcome
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import Classification


def gives_risks(rashomon_set: RashomonSet) -> bool:
    """Return whether the set's models are classifiers of two classes."""
    return isinstance(rashomon_set.task, Classification) and rashomon_set.task.is_binary


def has_risk_threshold(rashomon_set: RashomonSet) -> bool:
    """Return whether the set's models give risks, and decide at a threshold that was named."""
    return gives_risks(rashomon_set) and rashomon_set.threshold is not None


def risk_metrics(rashomon_set: RashomonSet, is_forecast: bool) -> dict[str, Any] | None:
    """Return the reference's AUC, Brier score and calibration slope, for the summary.

    In a forecast, each has a `_range` that holds 95% of the retrainings. A figure that is not
    defined is None, and so is the whole without a risk threshold or labels.
    """
    labels = rashomon_set.labels
    if labels is None or not has_risk_threshold(rashomon_set):
        return None
    facts: dict[str, Any] = {}
    for name, measure in _MEASURES.items():
        value = measure(rashomon_set.reference, labels)
        facts[name] = value if np.isfinite(value) else None
        facts[f"{name}_range"] = None
        if is_forecast:
            values = [measure(run, labels) for run in each(rashomon_set.predictions)]
            if np.isfinite(values).all():
                facts[f"{name}_range"] = np.quantile(values, ENDS).tolist()
    return facts


def _auc(predictions: np.ndarray, labels: np.ndarray) -> float:
    value, _ = FIGURES["auc"](Outcome(labels, labels, predictions[:, 1]))
    return float(value)


def _brier_score(predictions: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(np.square(predictions[:, 1].astype(float) - labels)))


_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "auc": _auc,
    "brier_score": _brier_score,
    "calibration_slope": calibration_slope,
}
