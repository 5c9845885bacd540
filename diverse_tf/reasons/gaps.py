"""Split the gap between two groups' mean scores among the columns.

A *walk* turns a row of one group into a row of the other, a column at a time and in a random order.
What a column adds on average is its Shapley value for the gap, and those values sum to the gap.
"""

from collections.abc import Callable

import numpy as np

from diverse_tf.reasons.cells import Cells, Columns, taken


def spread_sample(scores: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` positions in a random order, evenly spaced among the sorted `scores`.

    Their mean score is much nearer to that of all than a random sample's. A position may repeat.
    """
    ranks = ((np.arange(count) + 0.5) * len(scores) / count).astype(int)
    return rng.permutation(np.argsort(scores, kind="stable")[ranks])


def gap_by_column(
    score: Callable[[Cells], np.ndarray],
    columns: Columns,
    starts: Cells,
    ends: Cells,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return what each column adds to the mean score from `starts` to `ends`, and its error.

    The rows of the two are paired. Each pair takes a walk and its reverse, which cancels much of
    the noise from the order.
    """
    pairs, features = len(starts[0]), len(columns)
    turns = rng.permuted(np.tile(np.arange(features), (pairs, 1)), axis=1)
    turns = np.stack([turns, features - 1 - turns], axis=1)  # (pairs, 2, features)
    # Row k of a walk has the end's values in the k columns whose turn has come.
    has_end = turns[:, :, None] < np.arange(features + 1)[:, None]
    pair = np.arange(pairs).repeat(2 * (features + 1))
    mixed = columns.mixed(taken(ends, pair), taken(starts, pair), has_end.reshape(-1, features))
    steps = np.diff(score(mixed).astype(float).reshape(pairs, 2, features + 1))
    added = np.take_along_axis(steps, turns, axis=2).mean(axis=1)
    return added.mean(axis=0), added.std(axis=0, ddof=1) / np.sqrt(pairs)
