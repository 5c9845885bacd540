"""Test whether a group differs from the other rows by more than chance."""

from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtri

LEVEL = 0.05
Z = float(ndtri(1 - LEVEL / 2))


def wilson(share: Any, rows: Any) -> tuple[Any, Any]:
    """Return Wilson's 95% interval of a share.

    SciPy's takes one count at a time, which is too slow for the groups.
    """
    centre = (rows * share + Z**2 / 2) / (rows + Z**2)
    half_width = Z * np.sqrt(rows * share * (1 - share) + Z**2 / 4) / (rows + Z**2)
    return np.clip(centre - half_width, 0, share), np.clip(centre + half_width, share, 1)


def shares_differ(hits: np.ndarray, rows: np.ndarray, tested: Any = True) -> np.ndarray:
    """Test whether each group's share of `hits` among its `rows` differs from the other rows'.

    Return the p-values of Fisher's exact test, as twice the smaller tail. `tested` is a mask of the
    groups to test; the others get NaN, as does a group that has all the rows.
    """
    is_tested = tested & (rows < rows.sum())
    p_values = np.full(len(rows), np.nan)
    hypergeom_args = hits[is_tested], rows.sum(), hits.sum(), rows[is_tested]
    lower = scipy.stats.hypergeom.cdf(*hypergeom_args)
    upper = scipy.stats.hypergeom.sf(hits[is_tested] - 1, *hypergeom_args[1:])
    p_values[is_tested] = np.minimum(2 * np.minimum(lower, upper), 1)
    return p_values


def values_differ(values: pd.Series, codes: np.ndarray) -> np.ndarray:
    """Return each group's p-value by the rank-sum test against the rest (normal approximation)."""
    ranks = values.rank()
    total = len(values)
    rows = np.bincount(codes)
    rank_excess = ranks.groupby(codes).mean().to_numpy() - ranks.mean()
    standard_error = np.sqrt(ranks.var() * (total - rows) / (rows * total))
    return 2 * scipy.special.ndtr(
        -np.abs(rank_excess) / np.where(standard_error > 0, standard_error, np.nan)
    )


def corrected(p_values: np.ndarray) -> np.ndarray:
    """Adjust p-values for the number of tests, by Benjamini and Hochberg.

    NaN is a test that was not made.
    """
    adjusted = p_values.copy()
    is_tested = ~np.isnan(p_values)
    if is_tested.any():
        adjusted[is_tested] = scipy.stats.false_discovery_control(p_values[is_tested])
    return adjusted
