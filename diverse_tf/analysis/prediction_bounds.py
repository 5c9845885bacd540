"""Bound what one more retraining might change. docs/reference/forecast.md has the method."""

import numpy as np
from scipy.special import ndtri, stdtrit

# Refits leave out rows in place of getting new ones. That can miss the true mean by so much:
# for a count of changed decisions, and for the movement of a quantity, which varies less.
ALLOWANCE_FOR_COUNTS = 1.15
ALLOWANCE_FOR_QUANTITIES = 1.05

# The root of a Poisson count plus 3/8 has about this standard deviation, whatever its mean.
_ANSCOMBE = 3 / 8
_POISSON_DEVIATION = 0.5


def prediction_bound(
    totals: np.ndarray, level: float, are_counts: bool, trusts_spread: bool = False
) -> np.ndarray:
    """Return the total that one more run exceeds with a chance of at most `level`.

    `totals` is (runs, figures), with two runs or more, and none is negative. The bound is the upper
    end of Student's prediction interval for their roots, which are closer to normal than they are.
    Unlike an interval for the mean, it does not shrink to nothing as runs are added.

    A few runs may all have the same small count by chance, so counts are taken to vary at least as
    much as Poisson's do.

    With `trusts_spread`, return the lower bound that many more runs of the same spread would give.
    """
    runs = len(totals)
    offset = _ANSCOMBE if are_counts else 0.0
    roots = np.sqrt(totals + offset)
    quantile = ndtri(1 - level) if trusts_spread else stdtrit(runs - 1, 1 - level)
    margin = quantile * roots.std(axis=0, ddof=1)
    if are_counts:
        margin = np.maximum(margin, ndtri(1 - level) * _POISSON_DEVIATION)
    highest_root = roots.mean(axis=0) + margin * np.sqrt(1 + 1 / runs)
    allowance = ALLOWANCE_FOR_COUNTS if are_counts else ALLOWANCE_FOR_QUANTITIES
    return allowance * (highest_root**2 - offset)
