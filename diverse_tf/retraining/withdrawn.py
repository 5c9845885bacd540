"""Measure the share of a rare decision that retraining takes back, which overall churn hides."""

from typing import Any, NamedTuple

import numpy as np

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.retraining.expectation import Expectation
from diverse_tf.sets.rashomon_set import RashomonSet


class Withdrawals(NamedTuple):
    """Withdrawals are what a retraining takes back of each of the rarer decisions.

    Attributes:
        decisions: the number of each decision.
        labels: for several labels per row, the label that each decision is about.
    """

    decisions: np.ndarray
    labels: np.ndarray
    shares: Expectation

    @property
    def worst(self) -> int:
        """The place of the decision that loses the largest share."""
        return int(np.argmax(self.shares.mean))


def withdrawals(runs: RashomonSet) -> Withdrawals | None:
    """Measure, for each rarer decision, the share of its rows that a retraining changes.

    A decision is rarer if it is not the model's commonest for its label. Return None if there is no
    such decision.
    """
    if not runs.task.decides:
        return None
    before = runs.reference_decisions.reshape(len(runs.reference), -1)
    # A cell is one label of one row, by its position in the flattened `before`.
    decisions, labels, cells = [], [], []
    for label, decided in enumerate(before.T):
        for decision in rarer_decisions(decided, runs.task.top_share is not None):
            decisions.append(decision)
            labels.append(label)
            cells.append(np.flatnonzero(decided == decision) * before.shape[1] + label)
    if not cells:
        return None
    # The cells of each rarer decision are measured as one group.
    codes = np.repeat(np.arange(len(cells)), [len(part) for part in cells])
    rare = np.concatenate(cells)
    original = before.ravel()[rare]
    changes = np.array([run.ravel()[rare] != original for run in runs.member_decisions()])
    clusters = None if runs.clusters is None else runs.clusters[rare // before.shape[1]]
    shares = Expectation.of(changes, codes, clusters)
    return Withdrawals(np.array(decisions), np.array(labels), shares)


def withdrawn_facts(runs: RashomonSet) -> dict[str, Any]:
    """Return the summary's `withdrawn`, with an interval for the worst of the rarer decisions."""
    if (measured := withdrawals(runs)) is None:
        return {"withdrawn": None, "withdrawn_interval": None}
    shares = measured.shares
    # The largest of several shares is high partly by luck, so the low end divides the level among
    # them (Bonferroni).
    low, _ = shares.interval(LEVEL / len(shares.mean))
    _, high = shares.interval()
    return {
        "withdrawn": float(shares.mean.max()),
        "withdrawn_interval": [float(low.max()), float(high.max())],
    }


def rarer_decisions(decided: np.ndarray, is_a_list: bool) -> list[int]:
    """Return every decision in `decided` but the commonest, or all if the commonest tie.

    `is_a_list` means that the top k rows are selected. Then only being selected, 1, counts.
    """
    if is_a_list:
        return [1]
    decisions, counts = np.unique(decided, return_counts=True)
    is_commonest = counts == counts.max()
    if is_commonest.sum() > 1:
        return decisions.tolist()
    return decisions[~is_commonest].tolist()
