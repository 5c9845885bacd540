"""Provide NumPy under the names of `keras.ops`, for whatever takes `ops`."""

from typing import Any

import numpy as np
from scipy import special

_SHORT_AXIS = 16

convert_to_tensor = convert_to_numpy = cast = np.asarray


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(-x)). NumPy's vectorised exp is several times faster than SciPy's."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def log_softmax(x: np.ndarray) -> np.ndarray:
    """Return the log-softmax over the last axis."""
    if x.shape[-1] > _SHORT_AXIS:
        return special.log_softmax(x, axis=-1)
    # NumPy reduces a short last axis slowly.
    classes_first = np.ascontiguousarray(np.moveaxis(x, -1, 0))
    return np.moveaxis(special.log_softmax(classes_first, axis=0), 0, -1)


def sum(x: Any, axis: Any = None, **options: Any) -> Any:
    """Return `np.sum`, which is slow over a last axis of two, such as a binary task's classes."""
    is_a_pair = isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.shape[-1:] == (2,)
    if is_a_pair and axis in (-1, x.ndim - 1) and not options:
        return x[..., 0] + x[..., 1]
    return np.sum(x, axis, **options)


def softplus(x: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(x)) without overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def segment_sum(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    """Return the sum of the lines of `values` in each of `count` segments."""
    return (segments == np.arange(count)[:, None]).astype(values.dtype) @ values


def __getattr__(name: str) -> Any:
    return getattr(np, name)
