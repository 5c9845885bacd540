"""Find the order with the least Spearman footrule, by assigning features to positions."""

import numpy as np
import scipy

from diverse_tf.ranking.ranks import uncrossed


def footrule(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Find the order of the features that is nearest to `ranks`, (models, features).

    Its cost is the sum, over models and features, of the distance between rank and position. Return
    an optimal order, a mask of the positions before which every optimal order can be cut, and the
    cost. The features between two cuts are tied.
    """
    size = ranks.shape[1]
    # Mid-ranks are multiples of a half, so count how often each feature has each such rank.
    halves = np.arange(2 * size + 1) / 2
    counts = np.array(
        [
            np.bincount((2 * feature_ranks).astype(int), minlength=len(halves))
            for feature_ranks in ranks.T
        ]
    )
    cost = counts @ np.abs(halves[:, None] - np.arange(1, size + 1))
    _, order = scipy.optimize.linear_sum_assignment(cost.T)
    cost = cost[order]

    # A feature can take another's position for free if that closes a cycle of moves of cost 0.
    move = cost - np.diag(cost)[:, None]
    cheapest = move.copy()
    for via in range(size):  # Floyd–Warshall; SciPy's would read a cost of 0 as no edge
        np.minimum(cheapest, cheapest[:, via, None] + cheapest[via], out=cheapest)
    return order, uncrossed(move + cheapest.T == 0), float(np.trace(cost))
