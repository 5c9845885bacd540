"""Work out how much each row counts in a loss."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table, key_of
from diverse_tf.errors import DiverseError, caveat, check_number, listing
from diverse_tf.tasks import Classification, Task


def weighted(
    splits: Mapping[str, Split], row_weights: Mapping[str, Any], by_class: np.ndarray | None
) -> dict[str, Split]:
    """Return the splits with their `weights` set to each row's own weight times its class's.

    `row_weights` has the user's weights, or None, for each split, and `by_class` has a weight for
    each class. A split without labels gets none. A caveat is recorded if only one of train and val
    has row weights.
    """
    weighted_splits = {}
    for name, split in splits.items():
        weights = (
            None if row_weights[name] is None else _checked(row_weights[name], len(split), name)
        )
        if by_class is not None and split.labels is not None:
            weights = by_class[split.labels] * (1 if weights is None else weights)
        weighted_splits[name] = replace(split, weights=None if split.labels is None else weights)
    has_weights = {
        name: row_weights[name] is not None for name in ("train", "val") if name in row_weights
    }
    if len(set(has_weights.values())) > 1:
        has, lacks = sorted(has_weights, key=lambda name: not has_weights[name])
        caveat(
            "partly_weighted",
            f"{has} has weights and {lacks} has none, so the search follows another loss than the "
            "one that admits members. Give weights to both, or use class_weight.",
        )
    return weighted_splits


def class_weights(class_weight: Any, task: Task, names: Sequence[str] | None) -> np.ndarray | None:
    """Return a weight for each class, from a mapping by a class's name or index.

    As in Keras, a class that the mapping lacks counts 1.
    """
    if class_weight is None:
        return None
    if not isinstance(task, Classification):
        raise DiverseError("class_weight is for one class per row. Give each row a weight instead.")
    if not isinstance(class_weight, Mapping):
        raise DiverseError(
            f"class_weight must be a mapping such as {{0: 1, 1: 8}}, not {class_weight!r}."
        )
    indices = {str(index): index for index in range(task.classes)}
    by_name = {key_of(name): index for index, name in enumerate(names or ())}
    keys = [
        key_of(str(int(key) if isinstance(key, bool | np.bool_) else key)) for key in class_weight
    ]
    keys = [key.removesuffix(".0") for key in keys]
    # The keys may be read as class names or as indices. Each reading that fits them all gives a
    # list of class indices. If the two disagree, keys that are text count as names.
    readings = [
        [lookup[key] for key in keys] for lookup in (by_name, indices) if lookup.keys() >= set(keys)
    ]
    if not readings or len(set(readings[0])) < len(keys):
        or_by_name = f" or all among {listing(names)}" if names else ""
        raise DiverseError(
            f"class_weight has {listing(class_weight)}. Name each class once, all by index from 0 "
            f"to {task.classes - 1}{or_by_name}."
        )
    if readings[0] != readings[-1] and not all(isinstance(key, str) for key in class_weight):
        raise DiverseError(
            f"In class_weight, {listing(class_weight)} could be names or indices, since the "
            f"classes are {listing(names or ())}. Give their names as text."
        )
    weights = np.ones(task.classes)
    weights[readings[0]] = [
        check_number("A class weight", weight, 0) for weight in class_weight.values()
    ]
    return weights


def check_total(split: Split, name: str) -> None:
    """Refuse a split whose weights are all 0."""
    if split.weights is not None and not split.weights.any():
        raise DiverseError(f"The weights of {name} are all 0.")


def normalised(weights: np.ndarray | None, rows: int) -> np.ndarray:
    """Return the weights scaled to a mean of 1, or ones if there are none."""
    if weights is None or not weights.any():  # as a small sample of the rows may have
        return np.ones(rows)
    scaled = weights / weights.max()
    return scaled / scaled.mean()


def error_of_mean(mean: Any, linear: Any, square: Any, weights: np.ndarray) -> Any:
    """Return the standard error of the mean of values x with weights w, from three plain means.

    `mean` is that of w x, `linear` of w² x, and `square` of w² x², so that a caller can sum them in
    chunks. Each row is one draw, whatever its weight. The `weights` have a mean of 1.
    """
    # This is the mean of w² (x - mean)², multiplied out.
    variance = square - 2 * mean * linear + mean**2 * np.mean(weights**2)
    return np.sqrt(np.maximum(variance, 0) / max(len(weights) - 1, 1))


def _checked(raw: Any, rows: int, name: str) -> np.ndarray:
    """Return one weight for each row, and refuse any that is negative or not finite."""
    if isinstance(raw, dict) and len(raw) == 1:  # by output, as `fit` takes them
        [raw] = raw.values()
    try:
        weights = np.array(raw.numbers(raw.cells) if isinstance(raw, Table) else raw, float)
    except DiverseError:
        raise
    except (TypeError, ValueError) as error:
        raise DiverseError(f"The weights of {name} must be one number per row.") from error
    if weights.shape not in ((rows,), (rows, 1)):
        raise DiverseError(f"{name} has {rows:,} rows, but weights of shape {weights.shape}.")
    weights = weights.ravel()
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        row = int(is_valid.argmin())
        place = f"The weight of row {row} of {name}"
        if isinstance(raw, Table):
            place = raw.cell(row, raw.cells.columns[0])
        raise DiverseError(f"{place} is {weights[row]:g}. A weight is a finite number, 0 or more.")
    return weights


def without_class_weights(weights: np.ndarray, labels: Any, by_class: np.ndarray | None) -> Any:
    """Divide the class weights `by_class` out of `weights`, which leaves the rows' own weights.

    A `fit` uses only those in its validation loss. A row whose class has weight 0 gets 1.
    """
    if by_class is None:
        return weights
    class_factors = by_class[labels]
    return np.divide(
        weights, class_factors, out=np.ones(len(class_factors)), where=class_factors > 0
    )
