"""Detect rows that two splits share, or that one repeats, beyond what the data explains.

A row's *key* is a hash of its inputs. Rows with one key are either *copies* of one case, as
oversampling makes them, or separate cases that are equal *by nature*, as in a table of a few coded
columns.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from diverse_tf.data.checks.copies import is_copy
from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.errors import Caveat, caveat

_BLOCK_ELEMENTS = 2**22
_STANDARD_ERRORS = 4
_MIN_SHARE = 0.01
_MIN_COPIES = 10
_MIN_COPIED_SHARE = 0.05
_MIN_COPIED_CLASS_SHARE = 0.25
_MAX_PARTS = 64
_MAX_ROUNDED_COLUMNS = 256
_MAX_DECIMALS = 7
_SAMPLE_ROWS = 500

_row_key_cache: WeakKeyDictionary[Split, np.ndarray] = WeakKeyDictionary()


def note_shared_rows(splits: Mapping[str, Split]) -> None:
    """Record the `shared_row_caveats` of these splits."""
    for entry in shared_row_caveats(splits):
        caveat(*entry)


def shared_row_caveats(splits: Mapping[str, Split]) -> Iterator[Caveat]:
    """Yield a caveat for each two splits that share rows, since the later one is not held out.

    They do if they are the same rows, if more rows match than duplicates explain, or if enough of
    the matching rows are too rare to be equal by chance.
    """
    for first, second in combinations(splits, 2):
        if first == "train" and splits[second].origin and not splits[first].origin:
            continue  # drawn from train on purpose, with a caveat of its own
        rounded = _rounded_alike(splits[first], splits[second])
        both = dict(zip((first, second), rounded, strict=True))
        keys = {name: _row_keys(split) for name, split in both.items()}
        if np.array_equal(keys[first], keys[second]):
            yield Caveat(
                "same_rows",
                f"{first} and {second} are the same rows, so the results on {second} are not "
                "held out.",
            )
            continue
        small, large = sorted((first, second), key=lambda name: len(keys[name]))
        is_shared = np.isin(keys[small], keys[large])
        shared = int(is_shared.sum())
        rows = len(keys[small])
        if shared > _max_chance_matches(keys[large], rows):
            yield Caveat(
                "shared_rows",
                f"{shared:,} of the {rows:,} {small} rows are in {large} too, which is more than "
                f"duplicates in the data explain. The results on {second} are not held out.",
            )
        elif copies := _count_copies(both[small], both[large], is_shared):
            yield Caveat(
                "shared_rows",
                f"At least {copies:,} of the {rows:,} {small} rows are copies of {large} rows, so "
                f"the results on {second} are not held out. Split the rows so that equal ones stay "
                "together, and oversample only after the split.",
            )


def shared_rows(part: Split, whole: Split) -> bool:
    """Return whether more of `part` is in `whole` than duplicates explain."""
    keys = _row_keys(whole)
    return bool(np.isin(_row_keys(part), keys).sum() > _max_chance_matches(keys, len(part)))


def oversampled_copies(train: Split, held_out: Sequence[Split]) -> np.ndarray:
    """Return a cluster number for each training row, shared by the copies that oversampling made.

    The caller can then treat a cluster as one case. Any other row has a number of its own.

    Repeats alone prove nothing, since rows may be equal by nature. But the `held_out` rows then
    match a training row as often as the training rows match each other. So a class counts as
    oversampled only if its training rows repeat far more often than its held-out rows match.
    """
    keys = _row_keys(train)
    is_repeated = pd.Series(keys).duplicated(keep=False).to_numpy()
    clusters = np.arange(len(train))
    if is_repeated.sum() < _MIN_COPIES:
        return clusters
    held_out_keys = np.concatenate([*map(_row_keys, held_out)])
    # For each held-out row, whether a training row equals it.
    all_matches = np.isin(held_out_keys, keys)
    train_labels, held_out_labels = np.split(_label_codes([train, *held_out]), [len(train)])
    has_classes = train.labels is not None and train.labels.dtype.kind in "iu"
    # Each class is judged on its own. Without class labels, all rows form one group.
    groups = train_labels if has_classes else np.zeros(len(train), int)
    for group in np.unique(groups[is_repeated]):
        rows = np.flatnonzero(groups == group)
        class_matches = all_matches[held_out_labels == group] if has_classes else all_matches
        # A class with too few held-out rows is compared with all the held-out rows.
        if _is_far_higher(
            is_repeated[rows],
            class_matches if len(class_matches) >= _MIN_COPIES else all_matches,
        ):
            # A row that is also among the held-out rows is taken to recur by nature.
            is_natural = np.isin(keys[rows], held_out_keys)
            clusters[rows] = rows[_first_copies(keys[rows], train_labels[rows], is_natural)]
    return pd.factorize(clusters)[0]


def copied_rows(table: Split) -> np.ndarray | None:
    """Number a table's rows so that copies share a number, or return None if it has hardly any.

    Without held-out rows to compare with, only equal rows that are too rare for chance count.
    """
    keys = _row_keys(table)
    is_repeated = pd.Series(keys).duplicated(keep=False).to_numpy()
    if not _are_enough_to_matter(is_repeated, table.labels):
        return None
    is_copied = is_repeated & is_copy(keys, _part_keys(table), _label_codes([table]))
    if not _are_enough_to_matter(is_copied, table.labels):
        return None
    # Copies share the code of their key. Every other row gets a negative code of its own.
    return pd.factorize(np.where(is_copied, pd.factorize(keys)[0], -1 - np.arange(len(keys))))[0]


def _is_far_higher(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the share of True in `first` is clearly higher than that in `second`.

    This is a z-test of two proportions, with a least difference. `first` marks repeated rows, which
    come in pairs, so it counts as half as many observations.
    """
    pooled = np.concatenate([first, second]).mean()
    error = math.sqrt(pooled * (1 - pooled) * (2 / len(first) + 1 / len(second)))
    return first.mean() - second.mean() > max(_STANDARD_ERRORS * error, _MIN_COPIED_SHARE)


def _first_copies(keys: np.ndarray, labels: np.ndarray, is_natural: np.ndarray) -> np.ndarray:
    """Return for each row the position of the first row of its case, which may be its own.

    Rows with the same key and label are copies of one case, unless `is_natural` marks them as
    values that separate cases share. Such a group holds several cases, each with about as many rows
    as the median group: 6 equal rows are 3 cases if the median group has 2.
    """
    table = pd.DataFrame({"key": keys, "label": labels, "position": np.arange(len(keys))})
    equal_rows = table.groupby(["key", "label"])["position"]
    case_counts = np.maximum(np.round(equal_rows.transform("size") / equal_rows.size().median()), 1)
    # Deal the rows of each group out to its cases in turn.
    table["case"] = equal_rows.cumcount() % np.where(is_natural, case_counts, 1)
    return table.groupby(["key", "label", "case"])["position"].transform("first").to_numpy()


def _rounded_alike(first: Split, second: Split) -> tuple[Split, Split]:
    """Round each column of two tables to the decimals of the coarser one.

    A copy of a row may have been saved with fewer decimals.
    """
    rounded_pairs = [*map(_columns_rounded_alike, first.inputs, second.inputs)]
    if all(pair is None for pair in rounded_pairs):
        return first, second
    # An input with nothing to round has None for its pair, and stays as it is.
    original_pairs = zip(first.inputs, second.inputs, strict=True)
    inputs = (new or old for new, old in zip(rounded_pairs, original_pairs, strict=True))
    first_inputs, second_inputs = zip(*inputs, strict=True)
    return replace(first, inputs=first_inputs), replace(second, inputs=second_inputs)


def _columns_rounded_alike(*arrays: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Return two arrays rounded to the same decimals, or None if there is nothing to round."""
    are_tables = all(isinstance(array, np.ndarray) and array.ndim <= 2 for array in arrays)
    if not are_tables or any(
        array.dtype.kind != "f" or array[:1].size > _MAX_ROUNDED_COLUMNS for array in arrays
    ):
        return None
    first_decimals, second_decimals = map(_decimals, arrays)
    if np.array_equal(first_decimals, second_decimals):
        return None
    scale = 10.0 ** np.minimum(first_decimals, second_decimals)
    return tuple(
        np.where(first_decimals == second_decimals, array, np.round(array * scale) / scale)
        for array in arrays
    )


def _decimals(array: np.ndarray) -> np.ndarray:
    """Return how many decimals each column has, going by some of the rows."""
    rows = np.asarray(array[evenly_spaced(len(array), _SAMPLE_ROWS)], float)
    needs_more = (
        ~np.isclose(rows, rows.round(places), rtol=2e-7, atol=0, equal_nan=True).all(axis=0)
        for places in range(_MAX_DECIMALS)
    )
    return np.sum([*needs_more], axis=0)


def _max_chance_matches(keys: np.ndarray, rows: int) -> float:
    """Return how many of `rows` new rows may match these `keys` by chance.

    New rows are taken to match them as often as they match each other.
    """
    _, counts = np.unique(keys, return_counts=True)
    # The share of rows that have an equal, smoothed so that it is never 0 or 1.
    chance = (counts[counts > 1].sum() + 0.5) / (len(keys) + 1)
    # The chance is an estimate too, from duplicates that come in pairs.
    error = math.sqrt(rows * chance * (1 - chance) * (1 + 2 * rows / len(keys)))
    return rows * chance + max(_STANDARD_ERRORS * error + 1, _MIN_SHARE * rows)


def _count_copies(part: Split, whole: Split, is_shared: np.ndarray) -> int:
    """Count the rows of `part` that are copies of rows of `whole`; 0 if too few to matter.

    `is_shared` marks the rows of `part` that have an equal in `whole`. Of those, only the ones that
    are too rare to be equal by chance count.
    """
    if not _are_enough_to_matter(is_shared, part.labels):
        return 0
    both = part, whole
    keys = np.concatenate([*map(_row_keys, both)])
    parts = np.concatenate([*map(_part_keys, both)])
    is_copied = is_shared & is_copy(keys, parts, _label_codes(both))[: len(part)]
    # One row that is very common is a default, such as all zeros, and no case that was copied.
    earlier_equals = pd.Series(is_copied).groupby(_row_keys(part)).cumcount().to_numpy()
    is_copied &= earlier_equals < _MIN_SHARE * len(part)
    return int(is_copied.sum()) if _are_enough_to_matter(is_copied, part.labels) else 0


def _are_enough_to_matter(is_chosen: np.ndarray, labels: np.ndarray | None) -> bool:
    """Return whether the chosen rows are a sizeable share of all rows, or of one class."""
    if is_chosen.sum() < _MIN_COPIES:
        return False
    if is_chosen.mean() >= _MIN_COPIED_SHARE:
        return True
    if labels is None or labels.ndim > 1:
        return False
    by_class = pd.Series(is_chosen).groupby(labels).agg(["sum", "mean"])
    return bool(
        ((by_class["sum"] >= _MIN_COPIES) & (by_class["mean"] >= _MIN_COPIED_CLASS_SHARE)).any()
    )


def _label_codes(splits: Sequence[Split]) -> np.ndarray:
    """Number the labels of these splits in turn, with -1 for a row that has none."""
    hashes = [
        np.zeros(len(split), np.uint64) if split.labels is None else _hashed(split.labels)
        for split in splits
    ]
    is_known = np.concatenate([np.full(len(split), split.labels is not None) for split in splits])
    return np.where(is_known, pd.factorize(np.concatenate(hashes))[0], -1)


def _part_keys(split: Split) -> np.ndarray:
    """Return a hash for each row and column, by which `is_copy` judges how rare a row is.

    The result is (rows, parts). In a wide input, a part is a run of neighbouring columns.
    """
    columns = []
    for array in split.inputs:
        width = array[:1].size
        block = max(1, _BLOCK_ELEMENTS // width)
        keys = []
        for start in range(0, len(array), block):
            rows = np.asarray(array[start : start + block]).reshape(-1, width)
            column_groups = np.array_split(rows, min(width, _MAX_PARTS), axis=1)
            keys.append(np.column_stack([*map(_hashed, column_groups)]))
        columns.append(np.concatenate(keys))
    return np.hstack(columns)


def _row_keys(split: Split) -> np.ndarray:
    """Return a hash for each row, which is the same in whatever dtype its values come."""
    if split in _row_key_cache:
        return _row_key_cache[split]
    keys = np.zeros(len(split), np.uint64)
    for array in split.inputs:
        block = max(1, _BLOCK_ELEMENTS // max(array[:1].size, 1))
        for start in range(0, len(array), block):
            rows = slice(start, start + block)
            keys[rows] = pd.util.hash_array(keys[rows] ^ _hashed(array[rows]))
    return _row_key_cache.setdefault(split, keys)


def _hashed(part: np.ndarray) -> np.ndarray:
    """Return one uint64 hash for each row of an array of numbers or text, of any shape."""
    if part.dtype.kind in "biuf":
        values = _rounded(part)
    else:
        values = pd.util.hash_array(part.astype(object).ravel(), categorize=False)
    # With one value per row, pandas can hash all rows at once. Wider rows go by their bytes.
    if values.size == len(part):
        return pd.util.hash_array(values.ravel())
    rows = map(np.ndarray.tobytes, values.reshape(len(part), -1))
    return np.fromiter(map(hash, rows), np.int64).view(np.uint64)


def _rounded(part: np.ndarray) -> np.ndarray:
    """Cast to float32, unless that would merge whole numbers such as ids."""
    is_large = part.dtype.kind in "iu" and np.abs(part).max(initial=0) > np.int64(2**24)
    with np.errstate(over="ignore"):
        return part.astype(np.int64 if is_large else np.float32) + 0  # turns -0.0 into 0.0
