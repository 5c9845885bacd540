"""Select the highest scores. Rows are on the last axis, and a tie goes to the earlier row."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError


def share_of(top_k: Any, test_rows: int | None) -> float:
    """Return `top_k`, a share or a count of the test rows, as a share that applies to any rows."""
    is_number = isinstance(top_k, Real) and not isinstance(top_k, bool)
    if is_number and 0 < top_k < 1:
        return float(top_k)
    if is_number and isinstance(top_k, Integral) and test_rows and 0 < int(top_k) < test_rows:
        return int(top_k) / test_rows
    count_hint = f", or a whole number below the {test_rows:,} test rows" if test_rows else ""
    raise DiverseError(f"top_k must be a share between 0 and 1{count_hint}, not {top_k!r}.")


def count_of(share: float, rows: int) -> int:
    """Return how many of the rows a share selects, which is at least one."""
    return max(round(share * rows), 1)


def ranks(scores: np.ndarray) -> np.ndarray:
    """Return the rank of each score, with 1 for the highest."""
    order = np.argsort(-scores, kind="stable")
    places = np.empty(scores.shape, np.int64)
    np.put_along_axis(places, order, np.arange(1, scores.shape[-1] + 1), axis=-1)
    return places


def selected(scores: np.ndarray, share: float) -> np.ndarray:
    """Return 1 for the top `share` of the scores and 0 for the others, without sorting."""
    count = count_of(share, scores.shape[-1])
    lowest = np.partition(scores, -count)[..., -count, None]
    above = scores > lowest
    tied = scores == lowest
    # Rows that tie with the lowest selected score fill the remaining places, earliest first.
    places_left = count - above.sum(axis=-1, keepdims=True)
    return (above | (tied & (tied.cumsum(axis=-1) <= places_left))).astype(np.int64)


def cut(scores: np.ndarray, share: float) -> float:
    """Return the midpoint of the last score that is selected and the first that is not."""
    count = count_of(share, len(scores))
    return float(np.sort(scores)[::-1][count - 1 : count + 1].mean())
