"""Calibrate one model's scores, to estimate the chance that each decision is right."""

import numpy as np
import scipy
from scipy.special import expit, log_expit, log_softmax, softmax

from diverse_tf.tasks import Task
from diverse_tf.tasks.classification import both_classes

_LEAST_PROBABILITY = 1e-37
_RIDGE = 1e-3  # keeps the fit finite where no row is wrong


def calibrated(task: Task, predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return probabilities, (rows, decisions), that are fitted to the right decisions, `truth`.

    Two decisions get Platt scaling, whose offset also undoes class weights. More get temperature
    scaling.
    """
    if task.is_binary:
        scores = task.ranking_scores(predictions).astype(float)
        x = np.column_stack([(scores - scores.mean()) / (scores.std() or 1), np.ones(len(scores))])
        signs = np.where(truth == 1, 1, -1)
        fit = scipy.optimize.minimize(
            lambda coefs: _RIDGE * coefs @ coefs - log_expit(signs * (x @ coefs)).sum(), np.zeros(2)
        )
        return both_classes(expit(x @ fit.x))
    log_probs = np.log(np.maximum(predictions, _LEAST_PROBABILITY))
    rows = np.arange(len(truth))
    fit = scipy.optimize.minimize_scalar(
        lambda sharpness: -log_softmax(sharpness * log_probs, axis=1)[rows, truth].sum(dtype=float),
        bounds=(0, 20),
    )
    return softmax(fit.x * log_probs, axis=1)
