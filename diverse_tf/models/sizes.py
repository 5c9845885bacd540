"""Measure how large a fitted model is."""

import math
import pickle
from typing import Any

from diverse_tf.models.retrainer import SIZE, Refit


def size_of(model: Any) -> int | None:
    """Return the bytes that a fitted model takes in memory, or None if that cannot be told."""
    try:
        return len(pickle.dumps(model))
    except Exception:
        return None


def relative_size(refit: Refit, of_the_model: int | None) -> float:
    """Return a refit's size as a multiple of the user's model's, or NaN if either is not known."""
    size = refit.details.get(SIZE)
    return size / of_the_model if size and of_the_model else math.nan
