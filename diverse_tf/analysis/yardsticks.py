"""What a set's figures are held against: the model's own errors, and paired tests on the rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from diverse_tf.analysis.differences import LEVEL, Z, corrected, wilson
from diverse_tf.data.files.spill import each
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.task import differing


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, share: float, rows: int) -> "Estimate":
        return cls(share, *map(float, wilson(share, rows)))

    @classmethod
    def of_mean(cls, sizes: np.ndarray) -> "Estimate":
        mean, half = float(sizes.mean()), float(Z * sizes.std() / np.sqrt(len(sizes)))
        return cls(mean, max(mean - half, 0), mean + half)


class Referral(NamedTuple):
    """Taking out the contested `rows`, beside taking out as many that the model is least sure of.

    `shared` rows are among both. The errors are those that each way takes out, if there are labels.
    """

    rows: int
    shared: int
    errors: int | None = None
    errors_by_confidence: int | None = None
    is_better: bool = False


def sign_test(first: Any, second: Any) -> Any:
    """The two-sided p-value for counts of the rows that speak for each of two sides."""
    return np.minimum(2 * bdtr(np.minimum(first, second), np.add(first, second), 0.5), 1)


def wrong_rows(found: RashomonSet) -> np.ndarray | None:
    """With several labels, a row is wrong if any is, just as it is contested if any is."""
    if found.labels is None or not found.task.decides:
        return None
    return differing(found.reference_decisions, found.truth)


def own_error(found: RashomonSet) -> Estimate | None:
    """The reference's share of wrong rows; without decisions, its mean absolute error."""
    if found.labels is None:
        return None
    if (wrong := wrong_rows(found)) is None:
        return Estimate.of_mean(np.abs(found.reference - found.labels))
    return Estimate.of_share(float(wrong.mean()), len(wrong))


def largest_change(found: RashomonSet) -> Estimate:
    """For a quantity, what discrepancy is for decisions: the most that one member moves it."""
    changes = (np.abs(own - found.reference) for own in each(found.predictions))
    return max(map(Estimate.of_mean, changes))


def less_accurate(found: RashomonSet) -> int:
    """How many members a paired test finds less accurate than the reference, allowing for their
    number."""
    if (wrong := wrong_rows(found)) is None or not len(found):
        return 0
    members = (differing(own, found.truth) for own in found.member_decisions())
    lost, won = np.transpose([((own & ~wrong).sum(), (wrong & ~own).sum()) for own in members])
    return int(((corrected(sign_test(lost, won)) < LEVEL) & (lost > won)).sum())


def is_majority_better(found: RashomonSet) -> bool:
    if (wrong := wrong_rows(found)) is None or "majority_class" not in found.samples:
        return False
    own = found.samples["majority_class"].to_numpy() != found.truth
    return _outweighs((wrong & ~own).sum(), (own & ~wrong).sum())


def referral(found: RashomonSet) -> Referral:
    contested = found.dissent.against > 0
    unsure, rows = np.zeros(len(contested), bool), int(contested.sum())
    unsure[np.argsort(found.task.doubt(found.reference), kind="stable")[::-1][:rows]] = True
    shared = int((contested & unsure).sum())
    if (wrong := wrong_rows(found)) is None:
        return Referral(rows, shared)
    own, other, both = (int(wrong[way].sum()) for way in (contested, unsure, contested & unsure))
    return Referral(rows, shared, own, other, _outweighs(own - both, other - both))


def _outweighs(first: int, second: int) -> bool:
    return bool(first > second and sign_test(first, second) < LEVEL)
