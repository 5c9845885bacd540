"""Define the limit on a rate across groups that a fairer model is to meet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diverse_tf.improving.goals import Rates

# A model that only just meets the limit on some rows fails it on every second other sample. So
# each rate should clear it by this many standard errors.
MARGIN = 0.4


@dataclass(frozen=True)
class GroupLimit:
    """Bounds the lowest rate over the highest if it `is_ratio`, and else the gap between them.

    A ratio `counts_both` decisions where the user has not said which one people want.
    """

    bound: float
    is_ratio: bool = False
    counts_both: bool = False

    def value(self, rates: Rates, decisions: np.ndarray, margin: float = 0.0) -> float:
        """Return the ratio or the gap, with each rate moved `margin` standard errors outward."""
        shares = rates.rates(decisions)
        errors = np.sqrt(shares * (1 - shares) / rates.totals(np.ones(len(decisions))))
        lows = np.array([(shares - margin * errors)[part].min() for part in rates.parts])
        highs = np.array([(shares + margin * errors)[part].max() for part in rates.parts])
        if not self.is_ratio:
            return float(np.max(highs - lows))
        if self.counts_both:
            lows, highs = np.append(lows, 1 - highs), np.append(highs, 1 - lows)
        # Rates that are all 0 count as equal.
        return float(np.divide(lows, highs, out=np.ones(len(lows)), where=highs > 0).min())

    def as_a_gap(self, selected: float) -> float:
        """Return a gap that meets the limit, where this share of all the rows is `selected`."""
        if not self.is_ratio:
            return self.bound
        return (1 - self.bound) * (min(selected, 1 - selected) if self.counts_both else selected)

    def is_met(self, compared: Sequence[Rates], decisions: np.ndarray, margin: float = 0.0) -> bool:
        """Tell whether the decisions meet the limit in each of the `compared` groupings."""
        values = [self.value(rates, decisions, margin) for rates in compared]
        return min(values) >= self.bound if self.is_ratio else max(values) <= self.bound
