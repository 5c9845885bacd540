"""Compute the fitness that CMA-ES maximises (Eq. 8 to 11)."""

import numpy as np

_LEAST_DIVERSITY = 1e-300
_EPSILONS = 1e-8, 1e100  # whose squares are neither 0 nor infinite
_WORST = -1e300


def log_fitness(
    loss: np.ndarray,
    tvd: np.ndarray,
    disagreement: np.ndarray,
    *,
    reference_loss: float,
    epsilon: float,
    lam: float,
) -> np.ndarray:
    """Return the logarithm of Eq. 11, which ranks candidates alike and does not underflow to 0.

    A candidate is fit if it differs from the model while its `loss` stays near `reference_loss`.
    `tvd` is the total variation distance of their predictions and has the weight `lam`;
    `disagreement`, the share of decisions that differ, has the rest. The result is always finite: a
    candidate that overflowed ranks last.
    """
    increase = (loss - reference_loss) / (reference_loss + 1e-8)  # Eq. 8
    log_penalty = -(increase**2) / (2 * np.clip(epsilon, *_EPSILONS) ** 2)  # Eq. 9
    diversity = lam * tvd + (1 - lam) * disagreement  # Eq. 10
    fitness = np.log(np.maximum(diversity, _LEAST_DIVERSITY)) + log_penalty  # Eq. 11
    return np.nan_to_num(fitness, nan=_WORST, neginf=_WORST)
