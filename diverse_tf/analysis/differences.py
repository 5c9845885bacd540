"""Whether a group differs from the other rows by more than chance."""

from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtri

LEVEL = 0.05
Z = float(ndtri(1 - LEVEL / 2))


def wilson(share: Any, rows: Any) -> tuple[Any, Any]:
    """The 95% interval of a share. SciPy's takes one count at a time, too slowly for the groups."""
    centre = (rows * share + Z**2 / 2) / (rows + Z**2)
    half = Z * np.sqrt(rows * share * (1 - share) + Z**2 / 4) / (rows + Z**2)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def shares_differ(hits: np.ndarray, rows: np.ndarray, tested: Any = True) -> np.ndarray:
    """For each group's counts: Fisher's exact test against the rest, as twice the smaller tail.

    Groups that are not `tested` get NaN, and cost nothing.
    """
    made, p_values = tested & (rows < rows.sum()), np.full(len(rows), np.nan)
    drawn = hits[made], rows.sum(), hits.sum(), rows[made]
    lower = scipy.stats.hypergeom.cdf(*drawn)
    upper = scipy.stats.hypergeom.sf(hits[made] - 1, *drawn[1:])
    p_values[made] = np.minimum(2 * np.minimum(lower, upper), 1)
    return p_values


def values_differ(values: pd.Series, codes: np.ndarray) -> np.ndarray:
    """For each group: the rank-sum test against the rest, in its normal approximation."""
    ranks, total = values.rank(), len(values)
    rows, lead = np.bincount(codes), ranks.groupby(codes).mean().to_numpy() - ranks.mean()
    error = np.sqrt(ranks.var() * (total - rows) / (rows * total))
    return 2 * scipy.special.ndtr(-np.abs(lead) / np.where(error > 0, error, np.nan))


def corrected(p_values: np.ndarray) -> np.ndarray:
    """For the number of tests, by Benjamini and Hochberg. NaN is a test that was not made."""
    adjusted, made = p_values.copy(), ~np.isnan(p_values)
    if made.any():
        adjusted[made] = scipy.stats.false_discovery_control(p_values[made])
    return adjusted
