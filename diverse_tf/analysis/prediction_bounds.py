"""Bound what one more retraining might change. docs/updates.md has the method."""

import numpy as np
from scipy.special import ndtri, stdtrit

# Refits leave out rows in place of getting new ones. That misses the true mean by up to so much.
ALLOWANCE = 1.15

# The root of a Poisson count plus 3/8 has about this standard deviation, whatever its mean.
_ANSCOMBE = 3 / 8
_POISSON_DEVIATION = 0.5


def prediction_bound(totals: np.ndarray, level: float, are_counts: bool) -> np.ndarray:
    """Return the total that one more run exceeds with a chance of at most `level`.

    `totals` is (runs, figures), with two runs or more, and none is negative. The bound is the upper
    end of Student's prediction interval for their roots, which are closer to normal than they are.
    Unlike an interval for the mean, it does not shrink to nothing as runs are added.

    A few runs may all have the same small count by chance, so counts are taken to vary at least as
    much as Poisson's do.
    """
    runs = len(totals)
    offset = _ANSCOMBE if are_counts else 0.0
    roots = np.sqrt(totals + offset)
    margin = stdtrit(runs - 1, 1 - level) * roots.std(axis=0, ddof=1)
    if are_counts:
        margin = np.maximum(margin, ndtri(1 - level) * _POISSON_DEVIATION)
    highest_root = roots.mean(axis=0) + margin * np.sqrt(1 + 1 / runs)
    return ALLOWANCE * (highest_root**2 - offset)
