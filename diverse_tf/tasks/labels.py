"""Check users' labels, and convert them to class indices or a matrix of 0 and 1."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diverse_tf.errors import DiverseError

# How far probabilities may miss a sum of 1: enough for a softmax computed in 16 bits.
SUM_TOLERANCE = 0.02

_REGRESSION_HINT = " If the model predicts a quantity, pass --task regression (task='regression')."


def unpack(split: Any, name: str) -> tuple[Any, Any, Any]:
    """Return x, y and the weights (or None) of a split, or refuse one of another form."""
    if not isinstance(split, tuple | list) or len(split) not in (2, 3):
        raise DiverseError(
            f"{name} must be a pair of arrays (x, y), or (x, y, weights), "
            f"not {type(split).__name__}."
        )
    if split[1] is None and name != "test":
        raise DiverseError(f"{name} needs labels; only test may be (x, None).")
    weights = split[2] if len(split) == 3 else None
    return split[0], split[1], weights


def class_indices(labels: ArrayLike, classes: int, name: str) -> np.ndarray:
    """Convert integers, a column of them or one-hot rows to (rows,) indices below `classes`."""
    y = _numbers(labels, name)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim not in (1, 2):
        raise DiverseError(f"{name} must be (rows,), (rows, 1) or one-hot, not shaped {y.shape}.")
    if (row := _first_row(~np.isfinite(y))) is not None:
        raise DiverseError(f"{name}: row {row} is NaN or infinite. Drop or label that row.")
    if y.ndim == 2:
        return _from_one_hot(y, classes, name)
    if (row := _first_row(y != np.round(y))) is not None:
        raise DiverseError(f"{name}: row {row} is {y[row]:g}, not a class index.{_REGRESSION_HINT}")
    if (row := _first_row((y < 0) | (y >= classes))) is not None:
        hint = ""
        if y.min() == 1 and y.max() == classes:
            hint = " They seem to count from 1: subtract 1, or list them with --classes (classes=)."
        elif classes == 2 and y.min() == -1:
            hint = " List them in the model's order with --classes=-1,1 (classes=)."
        elif classes == 2 and y.max() > 2:
            hint = _REGRESSION_HINT
        raise DiverseError(
            f"{name}: row {row} is {y[row]:g}, out of range for the model's {classes} classes "
            f"(0 to {classes - 1}).{hint}"
        )
    return y.astype(np.int64)


def label_matrix(labels: ArrayLike, count: int, name: str) -> np.ndarray:
    """Return the labels as a (rows, count) matrix of 0 and 1, or refuse any other form."""
    y = _numbers(labels, name)
    if y.shape[1:] != (count,):
        raise DiverseError(
            f"The model has {count} independent sigmoids, so {name} needs a column of 0 and 1 for "
            f"each, but its shape is {y.shape}. If each row has one class, pass --output-kind "
            "sigmoids (output_kind='sigmoids')."
        )
    if (row := _first_row((y != 0) & (y != 1))) is not None:
        raise DiverseError(f"{name}: row {row} has a label other than 0 and 1.")
    return y.astype(np.uint8)


def _numbers(labels: ArrayLike, name: str) -> np.ndarray:
    try:
        y = np.asarray(labels)
        return y if y.dtype.kind in "iuf" else y.astype(float)
    except (TypeError, ValueError) as error:
        raise DiverseError(
            f"{name} must be numbers ({error}). Give each row its class's index in the model."
        ) from error


def _from_one_hot(y: np.ndarray, classes: int, name: str) -> np.ndarray:
    is_not_one_hot = ((y != 0) & (y != 1)).any(axis=1) | (y.sum(axis=1) != 1)
    if (row := _first_row(is_not_one_hot)) is not None:
        raise DiverseError(
            f"{name}: row {row} is not one-hot. For smoothed labels pass y.argmax(1), and for "
            "several labels per row --task multilabel (task='multilabel')."
        )
    if y.shape[1] != classes:
        raise DiverseError(f"{name} has {y.shape[1]} columns, but the model has {classes} classes.")
    return y.argmax(axis=1)


def _first_row(is_invalid: np.ndarray) -> int | None:
    return int(np.argwhere(is_invalid)[0, 0]) if is_invalid.any() else None


def are_probabilities(scores: np.ndarray) -> bool:
    """Return whether all scores lie in [0, 1] and, with several columns, each row sums to 1."""
    sums_to_one = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=SUM_TOLERANCE)
    return bool(sums_to_one and scores.min() >= 0 and scores.max() <= 1 + 1e-6)
