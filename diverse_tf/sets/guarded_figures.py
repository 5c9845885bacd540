"""The figures that a guard can hold, each with its standard error. Rows count one each."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WithError = tuple[float, float]

_UNDEFINED = math.nan, math.nan


class Outcome(NamedTuple):
    """One model on some rows. `scores` rank them, for a binary task. `chances` are those that
    each decision is right, by the reference."""

    decisions: np.ndarray
    truth: np.ndarray
    scores: np.ndarray | None
    chances: np.ndarray | None = None


def _share(hits: np.ndarray) -> WithError:
    if not len(hits):
        return _UNDEFINED
    share = np.count_nonzero(hits) / len(hits)
    return share, math.sqrt(share * (1 - share) / len(hits))


def _balanced_accuracy(outcome: Outcome) -> WithError:
    _, codes, rows = np.unique(outcome.truth, return_inverse=True, return_counts=True)
    recalls = np.bincount(codes, outcome.decisions == outcome.truth) / rows
    return recalls.mean(), math.sqrt((recalls * (1 - recalls) / rows).sum()) / len(rows)


def _auc(outcome: Outcome) -> WithError:
    """With DeLong's standard error: that of each row's share of the other class below it."""
    if outcome.scores is None or outcome.truth.min() == outcome.truth.max():
        return _UNDEFINED
    high, low = (np.sort(outcome.scores[outcome.truth == label]) for label in (1, 0))
    shares = [
        (other.searchsorted(own, "left") + other.searchsorted(own, "right")) / (2 * len(other))
        for own, other in ((high, low), (low, high))
    ]
    return shares[0].mean(), math.sqrt(sum(part.var() / len(part) for part in shares))


def _expected_accuracy(outcome: Outcome) -> WithError:
    """No label enters the difference between two models, so a search cannot fit their noise."""
    if outcome.chances is None:
        return _UNDEFINED
    own = outcome.chances[np.arange(len(outcome.decisions)), outcome.decisions]
    return own.mean(dtype=float), own.std() / math.sqrt(len(own))


EXPECTED_ACCURACY = "expected_accuracy"
FOR_ANY_CLASSES = ("accuracy", "balanced_accuracy", EXPECTED_ACCURACY)
FIGURES: dict[str, Callable[[Outcome], WithError]] = {
    "accuracy": lambda on: _share(on.decisions == on.truth),
    "balanced_accuracy": _balanced_accuracy,
    EXPECTED_ACCURACY: _expected_accuracy,
    "auc": _auc,
    "recall": lambda on: _share(on.decisions[on.truth == 1]),
    "precision": lambda on: _share(on.truth[on.decisions == 1]),
    "selection_rate": lambda on: _share(on.decisions),
}
