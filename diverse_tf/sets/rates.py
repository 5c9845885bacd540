"""Define the rates of a model's decisions: which rows count, and which of those are hits.

Every row has weight 1. Throughout, `truth` holds the right decisions, and `positive` is the
decision that counts as being selected. Either is None where there is none.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Rate:
    """A rate is the share of hits among the rows that count.

    Attributes:
        counts: the kind of decision that is a hit.
        among: True if only the truly positive rows count, False if only the truly negative ones
            do, and None if all rows do.
    """

    counts: Literal["selected", "rejected", "right", "wrong"]
    among: bool | None = None

    @property
    def needs_labels(self) -> bool:
        """Say whether the rate depends on the right decisions."""
        return self.among is not None or self.counts in ("right", "wrong")

    def is_defined(self, truth: np.ndarray | None, positive: int | None) -> bool:
        """Return whether the labels and the positive decision are known, if they are needed."""
        if self.needs_labels and truth is None:
            return False
        needs_positive = self.among is not None or self.counts in ("selected", "rejected")
        return positive is not None or not needs_positive

    def rows(self, truth: np.ndarray | None, positive: int | None) -> np.ndarray | slice:
        """Return an index of the rows that count."""
        if self.among is None:
            return slice(None)
        is_positive = truth == positive
        return np.flatnonzero(is_positive == self.among)

    def hits(
        self, decisions: np.ndarray, truth: np.ndarray | None, positive: int | None
    ) -> np.ndarray:
        """Return whether each decision is a hit, whether or not its row counts."""
        if self.counts == "selected":
            return decisions == positive
        if self.counts == "rejected":
            return decisions != positive
        if self.counts == "right":
            return decisions == truth
        return decisions != truth

    def by_group(
        self,
        decisions_by_model: np.ndarray | list[np.ndarray],
        truth: np.ndarray | None,
        positive: int | None,
        codes: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rates, shaped (models, groups), and how many rows count in each group.

        `codes` number each row's group from 0. The rate is NaN in a group where no row counts.
        A row with several labels adds the share of them that are hits.
        """
        rows = self.rows(truth, positive)
        row_codes = codes[rows]
        group_count = codes.max() + 1
        totals = []
        for decisions in decisions_by_model:
            hits = self.hits(decisions, truth, positive)[rows]
            if hits.ndim > 1:
                totals.append(np.bincount(row_codes, hits.mean(axis=1), minlength=group_count))
            else:
                totals.append(np.bincount(row_codes.compress(hits), minlength=group_count))
        sizes = np.bincount(row_codes, minlength=group_count)
        return np.array(totals) / np.where(sizes > 0, sizes, np.nan), sizes


ACCURACY = Rate("right")
ERROR_RATE = Rate("wrong")
SELECTION_RATE = Rate("selected")
TRUE_POSITIVE_RATE = Rate("selected", among=True)
FALSE_POSITIVE_RATE = Rate("selected", among=False)
FALSE_NEGATIVE_RATE = Rate("rejected", among=True)
