"""How much each row counts in a loss."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table, key_of
from diverse_tf.errors import DiverseError, caveat, check_number, listing
from diverse_tf.tasks import Classification, Task


def weighted(
    splits: Mapping[str, Split], given: Mapping[str, Any], by_class: np.ndarray | None
) -> dict[str, Split]:
    """Each split with its own weights, if it has any, times those of its classes."""
    found = {}
    for name, split in splits.items():
        weights = None if given[name] is None else _checked(given[name], len(split), name)
        if by_class is not None and split.labels is not None:
            weights = by_class[split.labels] * (1 if weights is None else weights)
        found[name] = replace(split, weights=None if split.labels is None else weights)
    fitted = {name: given[name] is not None for name in ("train", "val") if name in given}
    if len(set(fitted.values())) > 1:
        has, lacks = sorted(fitted, key=lambda name: not fitted[name])
        caveat(
            "partly_weighted",
            f"{has} has weights and {lacks} has none, so the search follows another loss than the "
            "one that admits members. Give weights to both, or use class_weight.",
        )
    return found


def class_weights(given: Any, task: Task, names: Sequence[str] | None) -> np.ndarray | None:
    """From a mapping by a class's name or index. As in Keras, a class that it lacks counts 1."""
    if given is None:
        return None
    if not isinstance(task, Classification):
        raise DiverseError("class_weight is for one class per row. Give each row a weight instead.")
    if not isinstance(given, Mapping):
        raise DiverseError(f"class_weight must be a mapping such as {{0: 1, 1: 8}}, not {given!r}.")
    indices = {str(index): index for index in range(task.classes)}
    by_name = {key_of(name): index for index, name in enumerate(names or ())}
    keys = [key_of(str(int(key) if isinstance(key, bool | np.bool_) else key)) for key in given]
    keys = [key.removesuffix(".0") for key in keys]
    readings = [[own[k] for k in keys] for own in (by_name, indices) if own.keys() >= set(keys)]
    if not readings or len(set(readings[0])) < len(keys):
        raise DiverseError(
            f"class_weight has {listing(given)}. Name each class once, all by index from 0 to "
            f"{task.classes - 1}{f' or all among {listing(names)}' if names else ''}."
        )
    if readings[0] != readings[-1] and not all(isinstance(key, str) for key in given):
        raise DiverseError(
            f"In class_weight, {listing(given)} could be names or indices, since the classes are "
            f"{listing(names or ())}. Give their names as text."
        )
    weights = np.ones(task.classes)
    weights[readings[0]] = [check_number("A class weight", w, 0) for w in given.values()]
    return weights


def check_total(split: Split, name: str) -> None:
    if split.weights is not None and not split.weights.any():
        raise DiverseError(f"The weights of {name} are all 0.")


def normalised(weights: np.ndarray | None, rows: int) -> np.ndarray:
    """With a mean of 1."""
    if weights is None or not weights.any():  # as a small sample of the rows may have
        return np.ones(rows)
    return (scaled := weights / weights.max()) / scaled.mean()


def error_of_mean(mean: Any, linear: Any, square: Any, weights: np.ndarray) -> Any:
    """The standard error of a weighted mean, from the plain means of w x, w² x and w² x².

    Each row is one draw, whatever its weight. The `weights` are normalised.
    """
    variance = square - 2 * mean * linear + mean**2 * np.mean(weights**2)
    return np.sqrt(np.maximum(variance, 0) / max(len(weights) - 1, 1))


def _checked(given: Any, rows: int, name: str) -> np.ndarray:
    if isinstance(given, dict) and len(given) == 1:  # by output, as `fit` takes them
        [given] = given.values()
    try:
        weights = np.array(given.numbers(given.cells) if isinstance(given, Table) else given, float)
    except DiverseError:
        raise
    except (TypeError, ValueError) as error:
        raise DiverseError(f"The weights of {name} must be one number per row.") from error
    if weights.shape not in ((rows,), (rows, 1)):
        raise DiverseError(f"{name} has {rows:,} rows, but weights of shape {weights.shape}.")
    weights = weights.ravel()
    if not (is_good := np.isfinite(weights) & (weights >= 0)).all():
        row = int(is_good.argmin())
        place = f"The weight of row {row} of {name}"
        if isinstance(given, Table):
            place = given.cell(row, given.cells.columns[0])
        raise DiverseError(f"{place} is {weights[row]:g}. A weight is a finite number, 0 or more.")
    return weights


def without_class_weights(weights: np.ndarray, labels: Any, by_class: np.ndarray | None) -> Any:
    """The rows' own weights, as a `fit` has them in its validation loss."""
    if by_class is None:
        return weights
    return np.divide(weights, own := by_class[labels], out=np.ones(len(own)), where=own > 0)
