"""Make synthetic rows for a student to train on.

Two models may agree on every training row and still differ between those rows, which is where new
rows fall.
"""

from collections.abc import Sequence

import numpy as np

from diverse_tf.data.splits import Split

_MOST_BYTES = 2**29
_SWAPPED = 0.25  # of the values


def with_mixtures(train: Split, count: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
    """Return the training inputs, followed by up to `count` mixtures of two rows each.

    The training rows are sampled if they would not fit in `_MOST_BYTES`.
    """
    max_rows = max(_MOST_BYTES // sum(array[:1].nbytes for array in train.inputs), 2)
    # Where not all fit, the real rows may take at least half of the room.
    kept = np.sort(rng.permutation(len(train))[: max(max_rows // 2, max_rows - count)])
    firsts, seconds = rng.integers(len(train), size=(2, min(count, max_rows - len(kept))))
    return tuple(
        np.concatenate([array[kept], _mixed(array[firsts], array[seconds], rng)])
        for array in train.inputs
    )


def _mixed(first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blend images and signals, or swap in some of the other row's values for tables and texts.

    Swapping keeps every code a known one.
    """
    if first.ndim > 2:
        shares = rng.random((len(first), *[1] * (first.ndim - 1)), np.float32) / 2
        return (first * (1 - shares) + second * shares).astype(first.dtype)
    return np.where(rng.random(first.shape, np.float32) < _SWAPPED, second, first)
