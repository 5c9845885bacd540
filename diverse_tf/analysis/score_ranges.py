"""Measure how far each row's score moves over the retrainings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from diverse_tf.data.files.spill import slabs
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import MultiLabel

ENDS = (0.025, 0.975)

_COLUMNS = ("score_low", "score_high", "score_change")


def scores_in(
    predictions: np.ndarray, rashomon_set: RashomonSet, rows: slice | np.ndarray = slice(None)
) -> np.ndarray:
    """Return the scores in the `predictions` of one model or several, for these `rows` of the set.

    A score is the probability of class 1 of two, or of the class that the reference decides among
    more. Any other prediction is its own score.
    """
    task = rashomon_set.task
    if not task.shape or isinstance(task, MultiLabel):
        return predictions
    if task.is_binary:
        return predictions[..., 1]
    decisions = rashomon_set.reference_decisions[rows]
    return predictions[..., np.arange(len(decisions)), decisions]


def score_ranges(rashomon_set: RashomonSet, retrained: np.ndarray) -> pd.DataFrame:
    """Return the 95% range of each row's score, and its mean absolute change from the reference's.

    `retrained` has the retrainings' predictions for the set's rows, and may be memory-mapped.
    """
    task = rashomon_set.task
    reference = scores_in(rashomon_set.reference, rashomon_set)
    low, high, change = np.empty((3, *reference.shape))
    rows = slice(0, 0)
    for slab in slabs(retrained):
        rows = slice(rows.stop, rows.stop + slab.shape[1])
        scores = scores_in(slab, rashomon_set, rows).astype(float)
        change[rows] = np.abs(scores - reference[rows]).mean(axis=0)
        low[rows], high[rows] = np.quantile(scores, ENDS, axis=0, overwrite_input=True)
    columns = dict(zip(_COLUMNS, (low, high, change), strict=True))
    if isinstance(task, MultiLabel):
        return _by_label(columns, range(task.labels))
    if not task.decides:
        del columns["score_change"]  # a forecast has it as `expected_change`
    return pd.DataFrame(columns)


def _by_label(columns: dict[str, np.ndarray], labels: Sequence[int]) -> pd.DataFrame:
    """Return each column once for each label, with the label's number as in `samples`."""
    return pd.DataFrame(
        {
            f"{name}_{label}": values[:, label]
            for label in labels
            for name, values in columns.items()
        }
    )
