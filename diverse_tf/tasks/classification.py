"""From probabilities to decisions."""

from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError, check_number


def decide(probs: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """The most probable class; or, with a threshold, 1 where class 1's probability is above it."""
    if threshold is None:
        return probs.argmax(axis=-1)
    return (probs[..., 1] > threshold).astype(np.int64)


def class_weights(classes: int, threshold: float | None) -> np.ndarray:
    """Times these, the class that is decided has the largest probability."""
    weights = np.ones(classes) if threshold is None else [2 * threshold, 2 - 2 * threshold]
    return np.array(weights, np.float32)


def checked_threshold(threshold: Any, classes: int) -> float | None:
    if threshold is None:
        return None
    if classes != 2:
        raise DiverseError(f"A threshold is for two classes, but the model has {classes}.")
    return check_number("threshold", threshold, 1e-6, 1 - 1e-6)
