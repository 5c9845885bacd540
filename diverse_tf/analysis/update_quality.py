"""Judge the old and the new version of a model by the true outcomes of the same rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.special import stdtr

from diverse_tf.analysis.calibration import calibration_slope
from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.reference_metrics import paired_test
from diverse_tf.analysis.versions import Version
from diverse_tf.tasks import Task

_BINS = 10
_MOST_RANKED_CLASSES = 100


class Figure(NamedTuple):
    """A figure of one version is the mean of what `measure` returns, or None if it has none.

    That is a value for each row, if the figure is tested. `direction` is 1 where higher is better,
    -1 where lower is, and 0 for a figure that is only reported.
    """

    measure: Callable[[Task, Version, np.ndarray], Any]
    direction: int = 0


def quality(
    task: Task, old: Version, new: Version, labels: np.ndarray, clusters: np.ndarray | None
) -> dict[str, dict[str, Any]]:
    """Return each figure that both versions have, by name, as "old", "new" and their "change".

    Its "verdict" is "better" or "worse" if a paired test says so, and else "unclear". A figure that
    is not tested has None.
    """
    figures = {}
    for name, (measure, direction) in FIGURES.items():
        before, after = (measure(task, version, labels) for version in (old, new))
        if before is None or after is None or not np.isfinite([before, after]).all():
            continue
        values = {"old": float(np.mean(before)), "new": float(np.mean(after))}
        change = values["new"] - values["old"]
        verdict = None
        if direction:
            verdict = "better" if direction * change > 0 else "worse"
            if not _p_value(before, after, clusters) < LEVEL:
                verdict = "unclear"
        figures[name] = values | {"change": change, "verdict": verdict}
    return figures


def _p_value(before: np.ndarray, after: np.ndarray, clusters: np.ndarray | None) -> float:
    """Test whether two values of the same rows have equal means: by signs, or else by Student."""
    if before.dtype == bool:
        return paired_test(before, after, clusters)
    differences = after - before
    if len(differences) < 2 or not differences.any():
        return 1.0
    variance = differences.var(ddof=1) * design_effect(differences, clusters) / len(differences)
    with np.errstate(divide="ignore"):
        return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / np.sqrt(variance)))


def _accuracy(task: Task, version: Version, labels: np.ndarray) -> np.ndarray | None:
    return None if version.decisions is None else version.decisions == task.truth(labels)


def _auc(task: Task, version: Version, labels: np.ndarray) -> np.ndarray | None:
    """Return each row's part in the AUC. With more classes, it is their mean against the rest."""
    if version.predictions is None or not task.decides:
        return None
    truth = task.truth(labels)
    classes = np.unique(truth)
    if not 2 <= len(classes) <= _MOST_RANKED_CLASSES:
        return None
    if task.is_binary:
        return _parts_of_auc(task.ranking_scores(version.predictions), truth == 1)
    parts = [_parts_of_auc(version.predictions[:, label], truth == label) for label in classes]
    return np.mean(parts, axis=0)


def _parts_of_auc(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return a value for each row. Their mean is the AUC, and their variance gives its error.

    That is DeLong's method.
    """
    ranks = scipy.stats.rankdata(scores)
    # For each row, the share of the other class with which it is in the right order.
    in_order = np.empty(len(scores))
    for rows, is_higher in ((is_positive, True), (~is_positive, False)):
        below = (ranks[rows] - scipy.stats.rankdata(scores[rows])) / (~rows).sum()
        in_order[rows] = below if is_higher else 1 - below
    auc = in_order[is_positive].mean()
    share_of_class = np.where(is_positive, is_positive.mean(), 1 - is_positive.mean())
    return auc + (in_order - auc) / share_of_class


def _calibration_error(task: Task, version: Version, labels: np.ndarray) -> float | None:
    """Return how far a stated chance is from the observed rate, over ten bins of equal size.

    The chance is that of class 1 of two, and else that of the likeliest class.
    """
    if version.predictions is None or not task.shape:
        return None
    stated_class = np.ones(len(labels), int) if task.is_binary else version.predictions.argmax(1)
    chances = version.predictions[np.arange(len(labels)), stated_class].astype(float)
    edges = np.quantile(chances, np.arange(1, _BINS) / _BINS)
    misses = np.bincount(np.searchsorted(edges, chances), chances - (labels == stated_class))
    return float(np.abs(misses).sum() / len(labels))


def _calibration_slope(task: Task, version: Version, labels: np.ndarray) -> float | None:
    if version.predictions is None or task.shape != (2,):
        return None
    return calibration_slope(version.predictions, labels)


def _errors(task: Task, version: Version, labels: np.ndarray) -> np.ndarray | None:
    if version.predictions is None or task.shape:
        return None
    return version.predictions.astype(float) - labels


def _absolute_errors(task: Task, version: Version, labels: np.ndarray) -> np.ndarray | None:
    errors = _errors(task, version, labels)
    return None if errors is None else np.abs(errors)


FIGURES = {
    "accuracy": Figure(_accuracy, 1),
    "auc": Figure(_auc, 1),
    "calibration_error": Figure(_calibration_error),
    "calibration_slope": Figure(_calibration_slope),
    "mean_absolute_error": Figure(_absolute_errors, -1),
    "mean_error": Figure(_errors),
}
