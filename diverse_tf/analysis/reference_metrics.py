"""Compute reference metrics for a set: the model's own errors, and paired tests on the rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from diverse_tf.analysis.clusters import design_effect, weakened
from diverse_tf.analysis.differences import LEVEL, Z, corrected, wilson
from diverse_tf.data.files.spill import each
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.task import differing


class Estimate(NamedTuple):
    """An estimate is a value with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, share: float, rows: float) -> "Estimate":
        """Return a share of so many `rows`, with Wilson's interval."""
        return cls(share, *map(float, wilson(share, rows)))

    @classmethod
    def of_mean(cls, sizes: np.ndarray, clusters: np.ndarray | None = None) -> "Estimate":
        """Return the mean of non-negative `sizes`, with a normal interval that stops at 0."""
        mean = float(sizes.mean())
        half_width = float(Z * sizes.std() / np.sqrt(len(sizes) / design_effect(sizes, clusters)))
        return cls(mean, max(mean - half_width, 0), mean + half_width)


class Referral(NamedTuple):
    """This compares referring the contested `rows` with referring as many of the least confident.

    `shared` rows are among both. The errors are those that each strategy takes out, if there are
    labels.
    """

    rows: int
    shared: int
    errors: int | None = None
    errors_by_confidence: int | None = None
    is_better: bool = False


def sign_test(first: Any, second: Any) -> Any:
    """Return the two-sided p-value for counts of the rows that favour each of two sides."""
    return np.minimum(2 * bdtr(np.minimum(first, second), np.add(first, second), 0.5), 1)


def paired_test(first: np.ndarray, second: np.ndarray, clusters: np.ndarray | None) -> float:
    """Return the two-sided p-value that two masks of the same rows are true equally often."""
    p_value = sign_test((first & ~second).sum(), (second & ~first).sum())
    return float(weakened(p_value, design_effect(1.0 * first - second, clusters)))


def wrong_rows(rashomon_set: RashomonSet) -> np.ndarray | None:
    """Return a mask of the rows that the reference gets wrong; None without labels or decisions.

    With several labels, a row is wrong if any is, just as it is contested if any is.
    """
    if rashomon_set.labels is None or not rashomon_set.task.decides:
        return None
    return differing(rashomon_set.reference_decisions, rashomon_set.truth)


def reference_error(rashomon_set: RashomonSet) -> Estimate | None:
    """Return the reference's share of wrong rows or, without decisions, its mean absolute error."""
    if rashomon_set.labels is None:
        return None
    if (wrong := wrong_rows(rashomon_set)) is None:
        return Estimate.of_mean(
            np.abs(rashomon_set.reference - rashomon_set.labels), rashomon_set.clusters
        )
    return Estimate.of_share(
        float(wrong.mean()), len(wrong) / design_effect(wrong, rashomon_set.clusters)
    )


def largest_change(rashomon_set: RashomonSet) -> Estimate:
    """Return the largest mean absolute change that one member makes to the predictions.

    It is for a quantity what discrepancy is for decisions.
    """
    changes = (
        np.abs(predictions - rashomon_set.reference)
        for predictions in each(rashomon_set.predictions)
    )
    return max(Estimate.of_mean(sizes, rashomon_set.clusters) for sizes in changes)


def less_accurate(rashomon_set: RashomonSet) -> int:
    """Count the members that a paired test finds less accurate than the reference.

    The tests are corrected for the number of members.
    """
    if (wrong := wrong_rows(rashomon_set)) is None or not len(rashomon_set):
        return 0
    member_errors = (
        differing(decisions, rashomon_set.truth) for decisions in rashomon_set.member_decisions()
    )
    p_values, counts = np.transpose(
        [
            (paired_test(errors, wrong, rashomon_set.clusters), errors.sum())
            for errors in member_errors
        ]
    )
    return int(((corrected(p_values) < LEVEL) & (counts > wrong.sum())).sum())


def is_majority_better(rashomon_set: RashomonSet) -> bool:
    """Return whether a paired test finds the majority vote more accurate than the reference."""
    if (wrong := wrong_rows(rashomon_set)) is None or "majority_class" not in rashomon_set.samples:
        return False
    majority_wrong = rashomon_set.samples["majority_class"].to_numpy() != rashomon_set.truth
    return _outweighs(wrong, majority_wrong, rashomon_set.clusters)


def referral(rashomon_set: RashomonSet, contested: np.ndarray) -> Referral:
    """Compare two ways to choose rows for a person to decide, by the errors that each catches.

    One refers the `contested` rows, which some equally good model decides otherwise. The other
    refers as many of those that the reference is least sure of. `is_better` says that a paired test
    favours the first.
    """
    unsure = np.zeros(len(contested), bool)
    rows = int(contested.sum())
    uncertainty = rashomon_set.task.doubt(rashomon_set.reference)
    least_confident_first = np.argsort(uncertainty, kind="stable")[::-1]
    unsure[least_confident_first[:rows]] = True
    shared = int((contested & unsure).sum())
    if (wrong := wrong_rows(rashomon_set)) is None:
        return Referral(rows, shared)
    errors = wrong & contested
    errors_by_confidence = wrong & unsure
    is_better = _outweighs(errors, errors_by_confidence, rashomon_set.clusters)
    return Referral(rows, shared, int(errors.sum()), int(errors_by_confidence.sum()), is_better)


def _outweighs(first: np.ndarray, second: np.ndarray, clusters: np.ndarray | None) -> bool:
    return bool(first.sum() > second.sum() and paired_test(first, second, clusters) < LEVEL)
