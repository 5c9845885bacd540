"""Whether a group's decisions are more arbitrary than those of others with the same scores. A group
with many scores near the cut is contested more for that alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.sets.rashomon_set import RashomonSet

_BAND_ROWS, _MOST_BANDS = 50, 400


class AtLikeScores(NamedTuple):
    """The group's mean, and that of the other rows when they have the group's scores."""

    own: float
    others: float
    p_value: float

    @property
    def remains(self) -> bool:
        return self.p_value < LEVEL and self.own > self.others


def at_like_scores(
    found: RashomonSet, values: np.ndarray, is_in: np.ndarray
) -> AtLikeScores | None:
    """Within narrow bands of the score, by Mantel's test. None if no band has both sides."""
    task = found.task
    has_a_score = task.is_binary or not task.shape
    scores = (task.ranking_scores if has_a_score else task.doubt)(found.reference)
    count = int(np.clip(len(values) // _BAND_ROWS, 1, _MOST_BANDS))
    bands = (pd.Series(scores).rank(method="min").to_numpy(int) - 1) * count // len(values)
    rows, inside = np.bincount(bands), np.bincount(bands, is_in)
    if not (has_both := (inside > 0) & (inside < rows)).any():
        return None
    sums = (np.bincount(bands, own)[has_both] for own in (values, values**2, values * is_in))
    (total, squares, own), rows, inside = sums, rows[has_both], inside[has_both]
    variance = (inside * (rows - inside) / (rows * (rows - 1)) * (squares - total**2 / rows)).sum()
    lead = (own - inside * total / rows).sum()
    p_value = 2 * ndtr(-abs(lead) / np.sqrt(variance)) if variance > 1e-12 else 1.0
    others = (inside * (total - own) / (rows - inside)).sum()
    return AtLikeScores(own.sum() / inside.sum(), others / inside.sum(), float(p_value))
