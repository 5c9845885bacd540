"""Read batched data once into arrays.

It may be a `tf.data` pipeline, a `PyDataset`, a PyTorch `Dataset` or `DataLoader`, or a generator.
None of their libraries is imported.
"""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.internals import (
    pipeline_steps,
    repeats_for_ever,
    size_of_whole_batches,
    source_of,
)
from diverse_tf.data.tables import is_tensor, without_tensors
from diverse_tf.errors import DiverseError, brief, caveat, warn

MAX_BYTES = 8 * 2**30
MAX_BATCHES = 1_000_000

_INFINITE_CARDINALITY = -1
_BATCH_ROWS = 256
_LABEL_KEYS = ("labels", "label")
_PASS_THROUGH_STEPS = ("_PrefetchDataset", "_OptionsDataset", "CacheDataset")
_MAP_STEPS = ("_MapDataset", "_ParallelMapDataset")


def is_dataset(data: Any) -> bool:
    """Return whether `data` is a data set or a generator that this module can read."""
    return is_tf_data(data) or _is_py_dataset(data) or is_torch(data) or isinstance(data, Iterator)


def dataset_parts(dataset: Any, name: str, *, in_order: bool = False) -> tuple[Any, Any, Any]:
    """Return x, y and the weights of a data set, with None for those that its batches lack.

    They are read in one pass, which keeps them aligned even if the data set shuffles. Pass
    `in_order` if something outside the data set refers to its rows by position.
    """
    parts = _parts(dataset, name)
    if len(parts) > 3:
        raise DiverseError(f"The batches of {name} have {len(parts)} parts, not (x, y, weights).")
    x, y, weights = (*parts, None, None)[:3]
    if in_order:
        _check_order(dataset, name, x, y)
    return x, y, weights


def rows_of(x: Any, name: str) -> Any:
    """Return the x of a data set, in its order. Return anything else unchanged."""
    return dataset_parts(x, name, in_order=True)[0] if is_dataset(x) else x


def with_copied_rows(data: Any) -> Any:
    """Return a PyTorch `Dataset` or `DataLoader` with its own copy of the rows that it holds.

    Code that changes those rows in place then leaves the original alone. Rows on disk, and objects
    of any other kind, are shared with the original.
    """
    copies: dict[int, Any] = {}

    def copied(part: Any) -> Any:
        if id(part) not in copies:
            copies[id(part)] = part  # in case it leads back to itself
            copies[id(part)] = first_copy(part)
        return copies[id(part)]

    def first_copy(part: Any) -> Any:
        if is_tensor(part):
            return part.detach().clone().requires_grad_(part.requires_grad)
        if isinstance(part, np.ndarray | pd.DataFrame | pd.Series) or sparse.issparse(part):
            return part if isinstance(part, np.memmap) else part.copy()
        if type(part) in (list, tuple):
            return type(part)(map(copied, part))
        if type(part) is dict:
            return {key: copied(value) for key, value in part.items()}
        if is_torch(part) and not isinstance(part, Iterator):
            return changed_copy(part, {key: copied(value) for key, value in vars(part).items()})
        return part

    return copied(data)


def is_tf_data(data: Any) -> bool:
    """Return whether this is a `tf.data` pipeline."""
    return hasattr(data, "as_numpy_iterator") and hasattr(data, "element_spec")


def _is_py_dataset(data: Any) -> bool:
    return hasattr(data, "on_epoch_end") and hasattr(data, "__getitem__")


def is_torch(data: Any) -> bool:
    """Return whether this is a PyTorch `Dataset` or `DataLoader`."""
    is_a_dataset = any(
        base.__module__.startswith("torch.utils.data") for base in type(data).__mro__
    )
    return is_a_dataset or hasattr(data, "batch_sampler")


def _parts(dataset: Any, name: str) -> tuple[Any, ...]:
    """Read a data set, and return its x, then any y and weights.

    In PyTorch, the labels are often in one dict with the inputs, or come after several inputs.
    """
    arrays = read(dataset, name)
    parts = arrays if type(arrays) is tuple else (arrays,)
    if not is_torch(dataset):
        return parts
    if isinstance(arrays, dict):
        label_key = next((key for key in _LABEL_KEYS if key in arrays), None)
        if label_key:
            inputs = {key: array for key, array in arrays.items() if key != label_key}
            return inputs, arrays[label_key]
    is_flat = len(parts) > 2 and all(isinstance(part, np.ndarray) for part in parts)
    return (parts[:-1], parts[-1]) if is_flat and not _are_weighted(*parts) else parts


def _are_weighted(_: np.ndarray, y: np.ndarray, weights: np.ndarray, *more: np.ndarray) -> bool:
    """Return whether the three parts are x, y and weights, and not two inputs and their labels.

    They are if the last holds floats other than 0 and 1, and the second looks like labels: one
    value per row, or rows of values between 0 and 1.
    """
    if more or weights.dtype.kind != "f" or np.isin(weights, (0, 1)).all():
        return False
    return y[:1].size == 1 or (y.ndim == 2 and 0 <= y.min() <= y.max() <= 1)


def read(dataset: Any, name: str) -> Any:
    """Return all the rows of a data set, as arrays in the structure of one batch."""
    batches = []
    total_bytes = 0
    try:
        for batch in _batches(dataset, name):
            batch = _as_arrays(batch)
            batches.append(batch)
            total_bytes += sum(leaf.nbytes for leaf in leaves(batch))
            if total_bytes > MAX_BYTES or len(batches) > MAX_BATCHES:
                raise DiverseError(
                    f"{name} is past the limit of {MAX_BYTES // 2**30} GiB or {MAX_BATCHES:,} "
                    "batches. Pass a part of it, or memory-mapped arrays."
                )
    except DiverseError:
        raise
    except Exception as error:
        raise DiverseError(
            f"{name} fails after {len(batches):,} batches ({brief(error)})."
        ) from error
    if not batches:
        raise DiverseError(f"{name} is empty.")
    try:
        return _join_batches(batches)
    except ValueError as error:
        raise DiverseError(f"The batches of {name} differ in shape. Pad them alike.") from error


def _batches(dataset: Any, name: str) -> Iterable[Any]:
    """Return the batches of one pass over a data set of any kind, and refuse an endless one.

    Where it can, this includes the last, short batch that the data set would drop.
    """
    if is_tf_data(dataset):
        size = dataset.cardinality()
        if int(size) == _INFINITE_CARDINALITY or (size < 0 and repeats_for_ever(dataset)):
            raise DiverseError(f"{name} repeats for ever. Pass the data set without .repeat().")
        if is_batched(dataset):
            return _with_the_remainder(dataset, name)
        return dataset.batch(_BATCH_ROWS)
    if _is_py_dataset(dataset):
        if (count := dataset.num_batches) is None:
            raise DiverseError(f"{name} has no end. Give the PyDataset a length.")
        return map(dataset.__getitem__, range(count))
    if isinstance(dataset, Iterator):
        return _until_it_repeats(dataset, name)
    # A loader without a batch size yields its data set's items, which count as batches.
    return _with_the_last_batch(dataset) if hasattr(dataset, "batch_sampler") else _batched(dataset)


def _with_the_last_batch(batching: Any) -> Any:
    """Return a `DataLoader` or a sampler like this one, but without `drop_last` at any level."""
    settings = getattr(batching, "__dict__", {})
    changes: dict[str, Any] = {}
    # A `DistributedSampler` makes no batches, and its `drop_last` evens out the replicas.
    if settings.get("drop_last") is True and "num_replicas" not in settings:
        changes["drop_last"] = False
    for name in ("batch_sampler", "sampler"):
        if name in settings:
            sampler = _with_the_last_batch(settings[name])
            if sampler is not settings[name]:
                changes[name] = sampler
    return changed_copy(batching, changes) if changes else batching


def changed_copy(original: Any, changes: Mapping[str, Any]) -> Any:
    """Return a shallow copy with other attributes, which a `DataLoader` lets nobody assign."""
    changed = copy(original)
    vars(changed).update(changes)
    if "_iterator" in vars(changed):  # persistent workers go on with the original's settings
        vars(changed)["_iterator"] = None
    return changed


def _with_the_remainder(dataset: Any, name: str) -> Any:
    """Return a `tf.data` pipeline without `drop_remainder`, or else warn of the rows it loses."""
    # Walk back from the end of the pipeline to the step that may have made the batches.
    step = dataset
    later_steps = []
    while (kind := type(step).__name__) in _PASS_THROUGH_STEPS + _MAP_STEPS:
        later_steps.append(kind)
        step = source_of(step)
    if (batch_size := size_of_whole_batches(step)) is None:
        return dataset
    rows = source_of(step)
    row_count = int(rows.cardinality())
    if row_count >= 0 and row_count % batch_size == 0:
        return dataset
    # Batching anew would lose any padding or later map, so it is done only without those.
    if "Padded" not in kind and set(later_steps) <= set(_PASS_THROUGH_STEPS):
        return rows.batch(batch_size)
    lost = f"{row_count % batch_size:,}" if row_count >= 0 else f"up to {batch_size - 1:,}"
    warn(f"{name} leaves out {lost} of its rows. Batch it without drop_remainder=True.")
    return dataset


def _batched(dataset: Any) -> Iterator[Any]:
    """Yield the rows of a PyTorch `Dataset` in batches.

    One with a length is read by index, since it need not stop at an index past its end.
    """
    is_indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    rows = map(dataset.__getitem__, range(len(dataset))) if is_indexed else iter(dataset)
    while batch := [*map(_as_arrays, islice(rows, _BATCH_ROWS))]:
        yield _join_batches(batch, np.stack)


def _until_it_repeats(batches: Iterator[Any], name: str) -> Iterator[Any]:
    """Yield the batches, but refuse a generator that restarts, as those for `fit` often do."""
    first_batches: list[Any] = []
    latest_batches: list[Any] = []
    for batch in map(_as_arrays, batches):
        # It has restarted once its latest three batches equal its first three.
        latest_batches = [*latest_batches[-2:], batch]
        if len(first_batches) < 3:
            first_batches.append(batch)
        elif _are_equal(tuple(latest_batches), tuple(first_batches)):
            raise DiverseError(
                f"{name} starts again at its end. Pass one that stops after an epoch."
            )
        yield batch


def is_batched(dataset: Any) -> bool:
    """Return whether the elements of a `tf.data` pipeline are batches, and not rows."""
    first = next(iter(dataset), ())
    lengths = {tuple(leaf.shape[:1]) for leaf in leaves(first)}
    # The arrays of a batch all have a first axis, and of the same length.
    if () in lengths or len(lengths) > 1:
        return False
    if all(spec.shape.rank and spec.shape[0] is None for spec in leaves(dataset.element_spec)):
        return True
    # The shapes fit both, as with ten one-hot classes and ten features, so the last step decides.
    kinds = pipeline_steps(dataset)
    # The steps come last first. "atch" matches both Batch and Unbatch.
    latest = next((kind for kind in kinds if "atch" in kind or "TensorSlice" in kind), "")
    return "Unbatch" not in latest and "TensorSlice" not in latest


def _check_order(dataset: Any, name: str, x: Any, y: Any) -> None:
    """Refuse a data set whose order changes between passes, and note a fixed shuffle.

    It is read again and compared with `x` and `y` from the first pass, unless it is a generator.
    """
    if isinstance(dataset, Iterator):
        return
    x_again, y_again = (*_parts(dataset, name), None)[:2]
    # Random augmentation changes x, but not the order of the labels.
    shows_order = y is not None and any((leaf != leaf[0]).any() for leaf in leaves(y))
    is_same = _are_equal(y, y_again) if shows_order else _are_equal(x, x_again)
    if not is_same or (_is_py_dataset(dataset) and getattr(dataset, "shuffle", False) is True):
        raise DiverseError(
            f"{name} gives its rows in another order on each pass, so they cannot be matched with "
            "ids, groups, labels or results. Make it without shuffling."
        )
    if is_tf_data(dataset) and any("Shuffle" in kind for kind in pipeline_steps(dataset)):
        caveat(
            "shuffled_rows",
            f"{name} is shuffled, though alike on each pass. Ids, groups and row numbers go by "
            "the shuffled order.",
        )


def _as_arrays(nest: Any) -> Any:
    """Convert a batch of tensors or sparse matrices to dense arrays, nested in dicts and tuples.

    A list of arrays or containers holds parts of the batch, and becomes a tuple. Any other list is
    one array. A None among the parts is dropped.
    """
    if isinstance(nest, Mapping):
        return {key: _as_arrays(part) for key, part in nest.items()}
    is_nested = isinstance(nest, list) and all(
        hasattr(part, "shape") or type(part) in (dict, list, tuple) for part in nest
    )
    if isinstance(nest, tuple) or is_nested:
        return tuple(_as_arrays(part) for part in nest if part is not None)
    if hasattr(nest, "dense_shape"):  # a tf.SparseTensor
        dense = np.zeros(np.asarray(nest.dense_shape), np.asarray(nest.values).dtype)
        dense[tuple(np.asarray(nest.indices).T)] = nest.values
        return dense
    return nest.toarray() if sparse.issparse(nest) else np.array(without_tensors(nest))


def leaves(nest: Any) -> list[Any]:
    """Return the arrays in nested dicts and tuples."""
    if isinstance(nest, dict | tuple):
        parts = nest.values() if isinstance(nest, dict) else nest
        return [leaf for part in parts for leaf in leaves(part)]
    return [nest]


def _are_equal(first: Any, second: Any) -> bool:
    pairs = zip(leaves(first), leaves(second), strict=False)
    return all(np.array_equal(a, b, equal_nan=a.dtype.kind == "f") for a, b in pairs)


def _join_batches(batches: list[Any], join: Any = np.concatenate) -> Any:
    if isinstance(batches[0], dict):
        return {key: _join_batches([batch[key] for batch in batches], join) for key in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(_join_batches(list(parts), join) for parts in zip(*batches, strict=True))
    return join(batches)
