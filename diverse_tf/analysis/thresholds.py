"""Trace net benefit and churn against the threshold of a classifier of two classes.

As everywhere, a model decides 1 where the risk, its probability of class 1, is above the threshold.
"""

from typing import NamedTuple

import numpy as np

from diverse_tf.data.files.spill import each
from diverse_tf.sets.rashomon_set import RashomonSet

_STEPS = 100
_AXIS_ENDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_COVERED = 0.995


class Curves(NamedTuple):
    """These are the model's curve over `x`, and the retrainings' as (runs, points)."""

    x: np.ndarray
    model: np.ndarray
    retrained: np.ndarray


def highest_risk(runs: RashomonSet) -> float:
    """Return a round risk above the threshold and nearly all rows. For a rare outcome it is low."""
    needed = max(np.quantile(runs.reference[:, 1], _COVERED), runs.threshold or 0)
    return next((end for end in _AXIS_ENDS if end > needed), 1.0)


def threshold_grid(runs: RashomonSet) -> np.ndarray:
    """Return evenly spaced thresholds between 0 and `highest_risk`, and the user's own."""
    grid = np.linspace(0, highest_risk(runs), _STEPS + 1)[1:-1].round(10)
    return grid if runs.threshold is None else np.union1d(grid, [runs.threshold])


def decision_curves(runs: RashomonSet, thresholds: np.ndarray) -> Curves:
    """Return the net benefit of the model and of each retraining, at these rising thresholds.

    The net benefit is the true positives less the false positives, per row, where a false positive
    weighs the odds of the threshold. The members of `runs` are the retrainings.
    """
    has_outcome = runs.labels == 1

    def net_benefit(predictions: np.ndarray) -> np.ndarray:
        passed = _thresholds_passed(predictions, thresholds)
        true_positives = _rows_above(passed[has_outcome], thresholds)
        false_positives = _rows_above(passed[~has_outcome], thresholds)
        return (true_positives - false_positives * _odds(thresholds)) / len(passed)

    retrained = [net_benefit(predictions) for predictions in each(runs.predictions)]
    return Curves(thresholds, net_benefit(runs.reference), np.array(retrained))


def benefit_of_treating_all(labels: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the net benefit of deciding 1 for every row."""
    prevalence = np.mean(labels == 1)
    return prevalence - (1 - prevalence) * _odds(thresholds)


def churn_by_threshold(runs: RashomonSet, thresholds: np.ndarray) -> np.ndarray:
    """Return the share of the decisions that each retraining changes, as (runs, thresholds)."""
    before = _thresholds_passed(runs.reference, thresholds)
    changed = []
    for predictions in each(runs.predictions):
        after = _thresholds_passed(predictions, thresholds)
        # A decision changes where the row is above the threshold in one model but not in both.
        above_in_either = _rows_above(np.maximum(before, after), thresholds)
        above_in_both = _rows_above(np.minimum(before, after), thresholds)
        changed.append(above_in_either - above_in_both)
    return np.array(changed) / len(before)


def _thresholds_passed(predictions: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Count the thresholds that each row's risk is above."""
    # In the risks' own precision, or a forest's 0.3 would be above a threshold of 0.3.
    return np.searchsorted(thresholds.astype(predictions.dtype), predictions[:, 1])


def _rows_above(passed: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Count the rows above each threshold, from the number of thresholds that each has `passed`."""
    rows_by_count = np.bincount(passed, minlength=len(thresholds) + 1)
    return len(passed) - np.cumsum(rows_by_count)[:-1]


def _odds(thresholds: np.ndarray) -> np.ndarray:
    return thresholds / (1 - thresholds)
