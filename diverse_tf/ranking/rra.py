"""Compute robust rank aggregation (Kolde et al., 2012), in logarithms."""

import numpy as np
import scipy
from scipy.special import betainc

_UNDERFLOW = 1e-280


def log_rho(ranks: np.ndarray) -> np.ndarray:
    """Return the logarithm of each feature's rho, a score that is lower the better it ranks.

    `ranks` is (models, features). For each k, take the chance that the k-th best of as many uniform
    ranks is as good as the feature's own k-th best. Rho is the least of those chances.
    """
    models, features = ranks.shape
    ordered = np.sort(ranks, axis=0)
    # Among equal ranks the last is the least likely, so the others need no look.
    position, feature = np.nonzero(np.diff(ordered, axis=0, append=np.inf))
    k = position + 1
    share = ordered[position, feature] / features
    tail = betainc(k, models - k + 1, share)
    log_tail = np.log(np.maximum(tail, _UNDERFLOW))
    underflows = tail < _UNDERFLOW
    log_tail[underflows] = _log_far_tail(k[underflows], models, share[underflows])
    least = np.zeros(features)
    np.minimum.at(least, feature, log_tail)
    return least


def _log_far_tail(k: np.ndarray, n: int, p: np.ndarray) -> np.ndarray:
    """Return log P(Binomial(n, p) >= k). So far above the mean, its terms shrink geometrically."""
    total = np.ones(len(k))
    term = np.ones(len(k))
    successes = k.copy()
    while term.max(initial=0) > 1e-17:
        term *= (n - successes) / (successes + 1) * p / (1 - p)
        total += term
        successes += 1
    return scipy.stats.binom.logpmf(k, n, p) + np.log(total)
