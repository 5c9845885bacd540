"""Test whether a group's decisions are more arbitrary than those of others with the same scores.

A group with many scores near the threshold is contested more for that alone, and one with few is
contested less, so the unadjusted difference may vanish or reverse.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from diverse_tf.analysis.clusters import design_effect, weakened
from diverse_tf.analysis.differences import LEVEL, corrected
from diverse_tf.analysis.groups import Grouping
from diverse_tf.data.annotations import SMALL
from diverse_tf.sets.rashomon_set import RashomonSet

_BAND_ROWS = 50
_MAX_BANDS = 400
_NO_VARIANCE = 1e-12


def at_like_scores(
    rashomon_set: RashomonSet, values: np.ndarray, tested: list[Grouping]
) -> pd.DataFrame:
    """Compare each group's `values` with the other rows' in narrow bands of the score.

    It returns a line for each group, in the order of `by_group`: the group's mean, `inside`; that
    of the other rows when they have the group's scores, `outside`; the `p_value` of Mantel's
    two-sided test, corrected for the number of groups; and whether it `differs`. The figures are
    missing for a small group, and for one that shares no band with the other rows.
    """
    bands = _bands(rashomon_set)
    effect = design_effect(values, rashomon_set.clusters, bands)
    table = pd.concat([_compare_within_bands(values, bands, codes) for _, codes, _ in tested])
    p_values = corrected(weakened(table["p_value"].to_numpy(), effect))
    return table.assign(p_value=p_values, differs=p_values < LEVEL).reset_index(drop=True)


def _bands(rashomon_set: RashomonSet) -> np.ndarray:
    """Sort the rows by the reference's score into bands of about equal size; number each row's.

    Rows with the same score share a band. With many classes or labels there is no single score, so
    how near the decision is to changing takes its place.
    """
    task = rashomon_set.task
    has_a_score = task.is_binary or not task.shape
    score = task.ranking_scores if has_a_score else task.doubt
    scores = score(rashomon_set.reference)
    count = int(np.clip(len(scores) // _BAND_ROWS, 1, _MAX_BANDS))
    ranks = pd.Series(scores).rank(method="min").to_numpy(int) - 1
    return pd.factorize(ranks * count // len(scores))[0]


def _compare_within_bands(values: np.ndarray, bands: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
    """Compare each group's `values` with those of the other rows in the same bands.

    `bands` and `codes` number each row's band and group. Return a line per group, with `inside`,
    `outside` and an uncorrected `p_value` as `at_like_scores` describes them. A band counts for a
    group only if it has other rows too.
    """
    # A cell is one group's rows in one band. The arrays below have an entry for each cell.
    cells = pd.Series(values).groupby([codes, bands]).agg(["size", "sum"])
    group, band = (cells.index.get_level_values(level).to_numpy() for level in (0, 1))
    inside = cells["size"].to_numpy()
    inside_total = cells["sum"].to_numpy()
    rows, total, squares = (np.bincount(bands, terms)[band] for terms in (None, values, values**2))
    outside = rows - inside
    is_shared = outside > 0

    def by_group(terms: np.ndarray) -> np.ndarray:
        return np.bincount(group, np.where(is_shared, terms, 0))

    with np.errstate(divide="ignore", invalid="ignore"):
        # Mantel's test: how far the group's total exceeds its share of each band's, against the
        # variance of that if the values were shuffled within the bands.
        variance = by_group(inside * outside / (rows * (rows - 1)) * (squares - total**2 / rows))
        excess = by_group(inside_total - inside * total / rows)
        p_values = np.where(variance > _NO_VARIANCE, 2 * ndtr(-abs(excess) / np.sqrt(variance)), 1)
        compared_rows = by_group(inside)
        columns = {
            "inside": by_group(inside_total) / compared_rows,
            "outside": by_group(inside * (total - inside_total) / outside) / compared_rows,
            "p_value": p_values,
        }
    is_tested = (np.bincount(codes) >= SMALL) & (compared_rows > 0)
    return pd.DataFrame(columns).where(pd.Series(is_tested))
