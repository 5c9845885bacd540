"""Measure how well risks match outcomes, by logistic regressions on the risks' log-odds."""

import numpy as np
from scipy.special import expit, logit

from diverse_tf.analysis.thresholds import Curves, highest_risk
from diverse_tf.data.files.spill import each
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.numpy_ops import sigmoid, softplus

KNOTS = (0.1, 0.5, 0.9)  # the quantiles of the log-odds at which a curve's spline has its knots

_POINTS = 50
_DRAWN_BETWEEN = (0.01, 0.99)  # beyond these quantiles of the risks, a curve rests on too few rows
_CELLS_PER_UNIT = 100
_RIDGE = 1e-3  # keeps a curve finite where the risks separate the classes
_HIGHEST_FLOOR = 0.01
_MOST_STEPS = 50
_MOST_HALVINGS = 30
_TOLERANCE = 1e-6


def log_odds(predictions: np.ndarray) -> np.ndarray:
    """Return the log-odds of class 1. A probability of 0 counts as half the model's least one."""
    floor = float(predictions[predictions > 0].min(initial=_HIGHEST_FLOOR)) / 2
    logs = np.log(np.maximum(predictions.astype(float), floor))
    return logs[:, 1] - logs[:, 0]


def calibration_slope(predictions: np.ndarray, labels: np.ndarray) -> float:
    """Return the slope of the outcome on the log-odds: 1 is ideal, and less is overconfident.

    It is NaN if no finite slope fits best, as when the risks separate the classes.
    """
    x = log_odds(predictions)
    with_outcome = x[labels == 1]
    without = x[labels != 1]
    if not (len(with_outcome) and len(without)):
        return np.nan
    if with_outcome.min() >= without.max() or with_outcome.max() <= without.min():
        return np.nan
    design = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    if_calibrated = np.array([x.mean(), x.std()])
    _, slope = _logistic_fit(design, labels == 1, np.ones(len(x)), 0, if_calibrated)
    return float(slope / x.std())


def calibration_curves(runs: RashomonSet) -> Curves:
    """Return the calibration curves of the model and of each retraining."""
    assert runs.labels is not None
    risks = np.linspace(0, highest_risk(runs), _POINTS + 1)[1:-1]
    retrained = [calibration_curve(run, runs.labels, risks) for run in each(runs.predictions)]
    return Curves(risks, calibration_curve(runs.reference, runs.labels, risks), np.array(retrained))


def calibration_curve(predictions: np.ndarray, labels: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Return the smoothed share of outcomes at each of these `risks`, or NaN where rows are rare.

    The smoother is a restricted cubic spline of the log-odds.
    """
    x = log_odds(predictions)
    lowest, highest, *knots = np.quantile(x, [*_DRAWN_BETWEEN, *KNOTS])
    # Rows with nearly the same log-odds are fitted as one, so that a million cost little more.
    cells = np.rint((x - x.min()) * _CELLS_PER_UNIT).astype(int)
    rows = np.bincount(cells)
    is_filled = rows > 0
    rows = rows[is_filled]
    centres = np.bincount(cells, x)[is_filled] / rows
    outcomes = np.bincount(cells, labels == 1)[is_filled]
    coefficients = _logistic_fit(_spline_basis(centres, knots), outcomes, rows, _RIDGE)
    asked = logit(risks)
    observed = expit(_spline_basis(asked, knots) @ coefficients)
    return np.where((lowest <= asked) & (asked <= highest), observed, np.nan)


def _spline_basis(x: np.ndarray, knots: list[float]) -> np.ndarray:
    """Return the columns of a cubic spline that is linear outside its three knots."""
    first, middle, last = knots
    columns = [np.ones(len(x)), x - middle]
    if first < middle < last:  # a model with few different risks gets a line
        past_first, past_middle, past_last = (np.maximum(x - knot, 0) ** 3 for knot in knots)
        bend = (past_first - past_last) / (last - first)
        bend -= (past_middle - past_last) / (last - middle)
        columns.append(bend / (last - first))
    return np.column_stack(columns)


def _logistic_fit(
    design: np.ndarray,
    outcomes: np.ndarray,
    rows: np.ndarray,
    ridge: float,
    guess: np.ndarray | None = None,
) -> np.ndarray:
    """Fit a logistic regression by Newton's method, and return its coefficients.

    Line i of `design` stands for `rows[i]` rows, of which `outcomes[i]` have the outcome. `ridge`
    weighs a penalty on the squared coefficients. It starts from 0, or from a `guess` that fits
    better. A step is halved until the loss does not rise.
    """

    def loss(coefficients: np.ndarray) -> float:
        logits = design @ coefficients
        penalty = ridge / 2 * coefficients @ coefficients
        return rows @ softplus(logits) - outcomes @ logits + penalty

    coefficients = np.zeros(design.shape[1])
    current_loss = rows.sum() * np.log(2)
    if guess is not None and (guess_loss := loss(guess)) < current_loss:
        coefficients, current_loss = guess, guess_loss
    for _ in range(_MOST_STEPS):
        fitted = sigmoid(design @ coefficients)
        gradient = design.T @ (rows * fitted - outcomes) + ridge * coefficients
        hessian = (design.T * (rows * fitted * (1 - fitted))) @ design
        step = np.linalg.lstsq(hessian + ridge * np.eye(len(gradient)), gradient, rcond=None)[0]
        if np.abs(step).max() < _TOLERANCE:
            break
        for _ in range(_MOST_HALVINGS):
            if (new_loss := loss(coefficients - step)) <= current_loss:
                break
            step /= 2
        else:
            break  # rounding hides any further gain
        coefficients = coefficients - step
        current_loss = new_loss
    return coefficients
