"""Decide which groups count in the search for a fairer model, and how clear their gap is."""

from collections.abc import Sequence

import numpy as np

from diverse_tf.analysis.differences import shares_differ
from diverse_tf.analysis.groups import LEAST_SHARE
from diverse_tf.data.annotations import SMALL
from diverse_tf.improving.goals import Rates

LARGE_SHARE = 0.05
_ENOUGH_ROWS = 300  # a group with so many counts, whatever its share


def counted_groups(val_codes: np.ndarray, share: float = LEAST_SHARE) -> np.ndarray:
    """Return the codes of the groups whose rates are steady enough to search by.

    The two largest always count, and so does any group that is no smaller than half the mean size,
    so that a column of many equal groups keeps them all.
    """
    sizes = np.bincount(val_codes)
    least = min(share * len(val_codes), np.mean(sizes[sizes >= min(SMALL, sizes.max())]) / 2)
    if share == LEAST_SHARE:
        least = min(least, _ENOUGH_ROWS)
    return np.flatnonzero(sizes >= min(least, np.sort(sizes)[-2:][0]))


def only(codes: np.ndarray, counted: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the rows' codes, with -1 for a row whose group is not `counted`."""
    return np.where(np.isin(codes, counted), codes, -1)


def gap_p_value(rates: Rates, decisions: np.ndarray) -> float:
    """Return the p-value of the cell that differs most clearly from the others of its part."""
    hits = rates.totals(rates.hits(decisions))
    rows = rates.totals(np.ones(len(decisions)))
    least = min(np.nanmin(shares_differ(hits[part], rows[part])) for part in rates.parts)
    # Two cells make one comparison.
    comparisons = sum(part.sum() if part.sum() > 2 else 1 for part in rates.parts)
    return float(least * comparisons)
