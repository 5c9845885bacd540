"""Rows that two splits share, beyond what duplicates in the data explain."""

import math
from collections.abc import Mapping
from itertools import combinations
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.errors import caveat

_BLOCK_ELEMENTS = 2**22
_STANDARD_ERRORS = 4
_LEAST_SHARE = 0.01

_keys: WeakKeyDictionary[Split, np.ndarray] = WeakKeyDictionary()


def note_shared_rows(splits: Mapping[str, Split]) -> None:
    keys = {name: _row_keys(split) for name, split in splits.items()}
    for first, second in combinations(keys, 2):
        if first == "train" and splits[second].origin and not splits[first].origin:
            continue  # drawn from train on purpose, with a caveat of its own
        if np.array_equal(keys[first], keys[second]):
            caveat(
                "same_rows",
                f"{first} and {second} are the same rows, so the results on {second} are not "
                "held out.",
            )
            continue
        small, large = sorted((first, second), key=lambda name: len(keys[name]))
        shared, rows = int(np.isin(keys[small], keys[large]).sum()), len(keys[small])
        if shared > _explained(keys[large], rows):
            caveat(
                "shared_rows",
                f"{shared:,} of the {rows:,} {small} rows are in {large} too, which is more than "
                f"duplicates in the data explain. The results on {second} are not held out.",
            )


def shared_rows(part: Split, whole: Split) -> bool:
    """Whether more of `part` is in `whole` than duplicates explain."""
    keys = _row_keys(whole)
    return bool(np.isin(_row_keys(part), keys).sum() > _explained(keys, len(part)))


def _explained(keys: np.ndarray, rows: int) -> float:
    """How many of `rows` fresh ones may meet these by chance: as often as these meet each other."""
    _, counts = np.unique(keys, return_counts=True)
    chance = (counts[counts > 1].sum() + 0.5) / (len(keys) + 1)
    # The chance is an estimate too, from duplicates that come in pairs.
    error = math.sqrt(rows * chance * (1 - chance) * (1 + 2 * rows / len(keys)))
    return rows * chance + max(_STANDARD_ERRORS * error + 1, _LEAST_SHARE * rows)


def _row_keys(split: Split) -> np.ndarray:
    """A number for each row, which is the same in whatever dtype its values come."""
    if split in _keys:
        return _keys[split]
    keys = np.zeros(len(split), np.uint64)
    for array in split.inputs:
        block = max(1, _BLOCK_ELEMENTS // max(array[:1].size, 1))
        for start in range(0, len(array), block):
            own = slice(start, start + block)
            keys[own] = pd.util.hash_array(keys[own] ^ _hashed(array[own]))
    return _keys.setdefault(split, keys)


def _hashed(part: np.ndarray) -> np.ndarray:
    if part.dtype.kind in "biuf":
        values = _rounded(part)
    else:
        values = pd.util.hash_array(part.astype(object).ravel(), categorize=False)
    if values.size == len(part):
        return pd.util.hash_array(values.ravel())
    rows = map(np.ndarray.tobytes, values.reshape(len(part), -1))
    return np.fromiter(map(hash, rows), np.int64).view(np.uint64)


def _rounded(part: np.ndarray) -> np.ndarray:
    """As float32, unless that would merge whole numbers such as ids."""
    is_large = part.dtype.kind in "iu" and np.abs(part).max(initial=0) > np.int64(2**24)
    with np.errstate(over="ignore"):
        return part.astype(np.int64 if is_large else np.float32)
