"""Define what counts as one feature: a column, or a group of columns permuted as a whole."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError, check_integer, listing
from diverse_tf.ranking.ranks import MAX_FEATURES

Groups = Mapping[Any, Sequence[Any]]


def image_patches(
    shape: Sequence[int], size: int, *, channels_first: bool = False
) -> dict[str, list[int]]:
    """Return groups for the square patches of an image of `shape`, with or without channels.

    >>> image_patches((2, 3), 2)
    {'patch_0_0': [0, 1, 3, 4], 'patch_0_1': [2, 5]}
    """
    if len(shape) not in (2, 3):
        raise DiverseError(f"Patches need images, but a row has the shape {tuple(shape)}.")
    positions = np.arange(np.prod(shape)).reshape(shape)
    if channels_first:
        positions = np.moveaxis(positions, 0, -1)
    shape = positions.shape
    size = check_integer("The patch size", size, 1, max(shape[:2]))
    return {
        f"patch_{i}_{j}": positions[top : top + size, left : left + size].ravel().tolist()
        for i, top in enumerate(range(0, shape[0], size))
        for j, left in enumerate(range(0, shape[1], size))
    }


def grouped(columns: Sequence[Any], groups: Groups | None) -> dict[Any, list[int]]:
    """Return each feature's positions among `columns`, in the order of their first columns.

    `groups` maps a feature's name to its columns, by name or by position. A column in no group is
    its own feature. Repeated names, unknown columns, empty groups and too many features are
    refused.
    """
    position = {name: index for index, name in enumerate(columns)}
    if len(position) < len(columns):
        repeated = {name: None for index, name in enumerate(columns) if position[name] != index}
        raise DiverseError(f"More than one column is named {listing(repeated)}.")

    def find(group: Any, column: Any) -> int:
        if column in position:
            return position[column]
        if isinstance(column, Integral) and 0 <= int(column) < len(columns):
            return int(column)
        raise DiverseError(f"Group {group!r} names {column!r}; the columns are {listing(columns)}.")

    features = {}
    for name, group_columns in (groups or {}).items():
        listed = [group_columns] if np.isscalar(group_columns) else group_columns
        features[name] = [find(name, column) for column in listed]
        if not features[name]:
            raise DiverseError(f"Group {name!r} is empty.")
    in_groups = {index for group_columns in features.values() for index in group_columns}
    for name, index in position.items():
        # `setdefault` adds the column as a feature, unless a group already has its name.
        if index not in in_groups and features.setdefault(name, [index]) != [index]:
            raise DiverseError(f"Group {name!r} has the name of a column that is in no group.")
    if len(features) > MAX_FEATURES:
        raise DiverseError(
            f"{len(features):,} features are past the limit of {MAX_FEATURES:,}. Group them."
        )
    return dict(sorted(features.items(), key=lambda feature: min(feature[1])))


def column_names(inputs: Mapping[str, np.ndarray]) -> list[str]:
    """Return a name for each flattened column of some named arrays."""
    widths = {name: array[:1].size for name, array in inputs.items()}
    return [
        name if width == 1 else f"{name}_{index}"
        for name, width in widths.items()
        for index in range(width)
    ]


def permuted(
    inputs: Sequence[np.ndarray], columns: Sequence[int], donors: np.ndarray
) -> list[np.ndarray]:
    """Return the inputs with row i's `columns` taken from row donors[i].

    The columns are counted across the inputs.
    """
    shuffled = []
    positions = np.asarray(columns)
    for array in inputs:
        flat = array.reshape(len(array), -1)
        local_columns = positions[(positions >= 0) & (positions < flat.shape[1])]
        if len(local_columns):
            flat = flat.copy()
            flat[:, local_columns] = flat[np.ix_(donors, local_columns)]
        shuffled.append(flat.reshape(array.shape))
        positions = positions - flat.shape[1]
    return shuffled
