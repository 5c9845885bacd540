"""Selecting the highest scores. Rows are on the last axis, and a tie goes to the earlier row."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError


def share_of(top_k: Any, test_rows: int | None) -> float:
    """A count of the test rows, or a share, as the share that other rows are selected by too."""
    is_number = isinstance(top_k, Real) and not isinstance(top_k, bool)
    if is_number and 0 < top_k < 1:
        return float(top_k)
    if is_number and isinstance(top_k, Integral) and test_rows and 0 < int(top_k) < test_rows:
        return int(top_k) / test_rows
    count = f", or a whole number below the {test_rows:,} test rows" if test_rows else ""
    raise DiverseError(f"top_k must be a share between 0 and 1{count}, not {top_k!r}.")


def count_of(share: float, rows: int) -> int:
    return max(round(share * rows), 1)


def ranks(scores: np.ndarray) -> np.ndarray:
    """1 for the highest."""
    order, places = np.argsort(-scores, kind="stable"), np.empty(scores.shape, np.int64)
    np.put_along_axis(places, order, np.arange(1, scores.shape[-1] + 1), axis=-1)
    return places


def selected(scores: np.ndarray, share: float) -> np.ndarray:
    """1 where the rank is within the count, found without a sort."""
    count = count_of(share, scores.shape[-1])
    lowest = np.partition(scores, -count)[..., -count, None]
    above, tied = scores > lowest, scores == lowest
    room = count - above.sum(axis=-1, keepdims=True)
    return (above | (tied & (tied.cumsum(axis=-1) <= room))).astype(np.int64)


def cut(scores: np.ndarray, share: float) -> float:
    """Halfway between the last score that is selected and the first that is not."""
    count = count_of(share, len(scores))
    return float(np.sort(scores)[::-1][count - 1 : count + 1].mean())
