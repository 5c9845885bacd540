"""Rows of a large array, picked or scaled only as they are read, so that it is never copied."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError

LARGEST_COPY_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class RowView:
    """As much of an array as the engine asks for: its shape, and rows by a slice or indices."""

    array: np.ndarray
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
        if isinstance(index, tuple):  # a last axis of size 1 comes or goes
            return replace(self, array=self.array[index])
        part = self.array[self.rows[index]]
        return part if self.divisor is None else np.divide(part, self.divisor, dtype=np.float32)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def picked(array: Any, rows: np.ndarray) -> Any:
    """`array[rows]`, or a view of them if they are large."""
    is_view = isinstance(array, RowView)
    return _or_copy(replace(array, rows=array.rows[rows]) if is_view else RowView(array, rows))


def divided(x: Any, divisor: float) -> Any:
    is_numbers = not isinstance(x, dict | list | tuple) and np.asarray(x).dtype.kind in "biuf"
    if not is_numbers or not np.ndim(x):
        raise DiverseError("--divide-by needs data with a single input of numbers.")
    return _or_copy(RowView(np.asarray(x), np.arange(len(x)), divisor))


def _or_copy(view: RowView) -> Any:
    is_large = math.prod(view.shape) * view.dtype.itemsize > LARGEST_COPY_BYTES
    return view if is_large and view.dtype.kind in "biuf" else view[:]
