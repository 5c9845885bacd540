"""Find a first step that suits this network, for `sigma0="auto"`."""

import math

import numpy as np

from diverse_tf.search.judge import Judge

# The largest step that the paper tries; beyond it tanh saturates and z stops mattering.
_LARGEST = 0.5
_SMALLEST = 1e-7
_BISECTIONS = 6
_DIRECTIONS = 2
_STREAM = 1


def find_step_size(judge: Judge, seed: int) -> float:
    """Return the largest σ at which a typical step from z = 0 uses half of what the rule allows.

    It bisects on a log scale, in 28 evaluations or fewer. It reads validation rows because
    membership does: on the rows that a network was fitted to, a step looks far cheaper than it is.
    """
    latent_space = judge.knobs.latent_space
    latent_dim = latent_space.latent_dim
    directions = np.random.default_rng([seed, _STREAM]).normal(size=(_DIRECTIONS, latent_dim))
    directions *= math.sqrt(latent_dim) / np.linalg.norm(directions, axis=1, keepdims=True)
    # Opposite pairs cancel the slope of the loss, which leaves its curvature.
    directions = np.concatenate([directions, -directions])

    def fits(sigma: float) -> bool:
        used = judge.used(judge.columns(latent_space.modulations(sigma * directions)), 0)
        return bool(np.median(used) <= judge.rule.slack / 2)

    if fits(_LARGEST):
        return _LARGEST
    low, high = _SMALLEST, _LARGEST
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        if fits(middle):
            low = middle
        else:
            high = middle
    return low
