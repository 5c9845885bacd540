"""Pick, scale or densify the rows of a large array only as they are read, without a copy."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from diverse_tf.errors import DiverseError

LARGEST_COPY_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class RowView:
    """Stands for `array[rows] / divisor`, and computes only the rows that are asked for.

    It offers as much of an array as the engine needs: its shape, and rows by a slice or indices.
    `array` may be sparse, and without a `divisor` nothing is divided.
    """

    array: Any
    rows: np.ndarray
    divisor: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.array.shape[1:])

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype if self.divisor is None else np.dtype(np.float32)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        """Return the rows at `index` as a dense array, divided by the `divisor` if there is one.

        `index` is a position, a slice or an array of positions among the view's own rows. A tuple
        is only for `view[..., None]` and `view[..., 0]`, which keep every row. They give another
        view, unless the array is sparse.
        """
        if isinstance(index, tuple):  # a last axis of size 1 comes or goes
            is_sparse = sparse.issparse(self.array)
            # A sparse matrix must keep its two axes, so all its rows are made dense first.
            return self[:][index] if is_sparse else replace(self, array=self.array[index])
        if sparse.issparse(self.array):
            rows = self.rows[index]
            # A sparse matrix gives two axes even for a single position, which should give one.
            part = self.array[np.atleast_1d(rows)].toarray().reshape(*rows.shape, self.shape[1])
        else:
            part = self.array[self.rows[index]]
        return part if self.divisor is None else np.divide(part, self.divisor, dtype=np.float32)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def picked(array: Any, rows: np.ndarray) -> Any:
    """Return `array[rows]`, or a view of those rows if they are large."""
    is_view = isinstance(array, RowView)
    return _copied_if_small(
        replace(array, rows=array.rows[rows]) if is_view else RowView(array, rows)
    )


def dense(x: Any) -> Any:
    """Return a SciPy sparse matrix as dense rows (a view if large), and anything else as it is."""
    return _copied_if_small(RowView(x.tocsr(), np.arange(x.shape[0]))) if sparse.issparse(x) else x


def defensive_copy(x: Any) -> Any:
    """Return a copy of an x for the user's code, which may change what it is given."""
    if isinstance(x, dict):
        return {name: defensive_copy(part) for name, part in x.items()}
    if isinstance(x, np.ndarray):
        return np.array(x)
    if isinstance(x, list | tuple):
        return type(x)(map(defensive_copy, x))
    return x.copy() if hasattr(x, "copy") else x


def divided(x: Any, divisor: float) -> Any:
    """Return `x / divisor` in float32, or a view if it is large. `x` must be one numeric input."""
    if sparse.issparse(x):
        return x.astype(np.float32) / np.float32(divisor)
    is_numbers = not isinstance(x, dict | list | tuple) and np.asarray(x).dtype.kind in "biuf"
    if not is_numbers or not np.ndim(x):
        raise DiverseError("--divide-by needs data with a single input of numbers.")
    return _copied_if_small(RowView(np.asarray(x), np.arange(len(x)), divisor))


def _copied_if_small(view: RowView) -> Any:
    is_large = math.prod(view.shape) * view.dtype.itemsize > LARGEST_COPY_BYTES
    return view if is_large and view.dtype.kind in "biuf" else view[:]
