"""Compute the metrics that a guard can hold, with standard errors. Rows are unweighted."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diverse_tf.sets.rates import ACCURACY, SELECTION_RATE, TRUE_POSITIVE_RATE, Rate

WithError = tuple[float, float]

_UNDEFINED = math.nan, math.nan
_POSITIVE = 1  # a guard's metrics are those of class 1, whichever class is favourable


class Outcome(NamedTuple):
    """An outcome holds one model's decisions on some rows, and the right ones.

    `scores` rank the rows, for a binary task. `chances` are the probabilities that each decision is
    right, according to the reference.
    """

    decisions: np.ndarray
    truth: np.ndarray
    scores: np.ndarray | None
    chances: np.ndarray | None = None


def _share(hits: np.ndarray) -> WithError:
    if not len(hits):
        return _UNDEFINED
    share = np.count_nonzero(hits) / len(hits)
    return share, math.sqrt(share * (1 - share) / len(hits))


def _rate(rate: Rate, outcome: Outcome) -> WithError:
    """Return the rate of the outcome's decisions, with its binomial standard error."""
    hits = rate.hits(outcome.decisions, outcome.truth, _POSITIVE)
    rows = rate.rows(outcome.truth, _POSITIVE)
    return _share(hits[rows])


def _balanced_accuracy(outcome: Outcome) -> WithError:
    _, codes, rows = np.unique(outcome.truth, return_inverse=True, return_counts=True)
    recalls = np.bincount(codes, outcome.decisions == outcome.truth) / rows
    return recalls.mean(), math.sqrt((recalls * (1 - recalls) / rows).sum()) / len(rows)


def _auc(outcome: Outcome) -> WithError:
    """Return the AUC with DeLong's standard error, or NaN without scores or with only one class.

    Each row has a share of the other class that scores below it, in which a tie counts half. The
    AUC is the positives' mean share, and the error comes from the variance of both classes' shares.
    """
    if outcome.scores is None or outcome.truth.min() == outcome.truth.max():
        return _UNDEFINED
    positives, negatives = (np.sort(outcome.scores[outcome.truth == label]) for label in (1, 0))
    shares = [
        (other.searchsorted(scores, "left") + other.searchsorted(scores, "right"))
        / (2 * len(other))
        for scores, other in ((positives, negatives), (negatives, positives))
    ]
    return shares[0].mean(), math.sqrt(sum(part.var() / len(part) for part in shares))


def _expected_accuracy(outcome: Outcome) -> WithError:
    """Return the mean chance that a decision is right, by the reference's `chances`.

    Its standard error comes second. No label enters the difference between two models, so a search
    cannot fit the labels' noise.
    """
    if outcome.chances is None:
        return _UNDEFINED
    chances = outcome.chances[np.arange(len(outcome.decisions)), outcome.decisions]
    return chances.mean(dtype=float), chances.std() / math.sqrt(len(chances))


EXPECTED_ACCURACY = "expected_accuracy"
FOR_ANY_CLASSES = ("accuracy", "balanced_accuracy", EXPECTED_ACCURACY)
FIGURES: dict[str, Callable[[Outcome], WithError]] = {
    "accuracy": lambda outcome: _rate(ACCURACY, outcome),
    "balanced_accuracy": _balanced_accuracy,
    EXPECTED_ACCURACY: _expected_accuracy,
    "auc": _auc,
    "recall": lambda outcome: _rate(TRUE_POSITIVE_RATE, outcome),
    "precision": lambda outcome: _share(outcome.truth[outcome.decisions == _POSITIVE]),
    "selection_rate": lambda outcome: _rate(SELECTION_RATE, outcome),
}
