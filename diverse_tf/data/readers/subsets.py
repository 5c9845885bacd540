"""Take some rows of a `tf.data` pipeline, or of a PyTorch `Dataset` or `DataLoader`.

Their libraries are not imported here: the user has done that.
"""

import sys
from typing import Any

import numpy as np

from diverse_tf.data.internals import pipeline_steps
from diverse_tf.data.readers import datasets
from diverse_tf.errors import DiverseError

_WAY_OUT = "Pass arrays or a table as train, or leave out new_rows and resample."
_SAMPLERS = ("SequentialSampler", "RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler")


def count_rows(dataset: Any) -> tuple[int, bool]:
    """Return how many rows a data set has, and whether a pass gives them in their own order.

    Refuse one of which `with_rows` could not take a subset. A `tf.data` pipeline is read twice, to
    see that it gives the same rows each time.
    """
    if datasets.is_tf_data(dataset):
        first, second = (datasets.leaves(datasets.read(dataset, "train")) for _ in range(2))
        if not all(map(_hold_the_same_values, first, second)):
            raise DiverseError(
                "train gives other values on each pass, as under augmentation, so its rows cannot "
                f"be told apart. Augment inside refit. {_WAY_OUT}"
            )
        return len(first[0]), not _shuffles(dataset)
    is_a_loader = hasattr(dataset, "batch_sampler")
    rows = dataset.dataset if is_a_loader else dataset
    if not datasets.is_torch(rows) and not is_a_loader:
        raise DiverseError(f"The rows of a {type(rows).__name__} cannot be left out. {_WAY_OUT}")
    if not (hasattr(rows, "__getitem__") and hasattr(rows, "__len__")) or _is_a_stream(rows):
        raise DiverseError(f"The rows of an IterableDataset cannot be left out. {_WAY_OUT}")
    if not is_a_loader:
        return len(rows), True
    sampler = type(dataset.sampler).__name__
    if sampler not in _SAMPLERS or dataset.batch_size is None:
        kind = sampler if sampler not in _SAMPLERS else "batches of its own"
        raise DiverseError(f"The rows of a DataLoader with {kind} cannot be left out. {_WAY_OUT}")
    return len(getattr(dataset.sampler, "indices", rows)), sampler == "SequentialSampler"


def with_rows(dataset: Any, rows: np.ndarray) -> Any:
    """Return a data set like this one, of the `rows` among those that `count_rows` counts.

    It batches and samples as the original does, so the user's training code can take it as it is.
    """
    if datasets.is_tf_data(dataset):
        return _tf_subset(dataset, rows)
    if not hasattr(dataset, "batch_sampler"):
        return _torch_subset(dataset, rows)
    data = sys.modules["torch"].utils.data
    sampler = dataset.sampler
    if isinstance(sampler, data.SubsetRandomSampler):
        # `rows` count within the sampler's subset, so map them to the data set's own indices.
        rows = np.asarray(sampler.indices)[rows]
    subset = _torch_subset(dataset.dataset, rows)
    if isinstance(sampler, data.SequentialSampler):
        sampler = data.SequentialSampler(subset)
    elif isinstance(sampler, data.WeightedRandomSampler):
        # An epoch shrinks in proportion to the rows that are kept.
        draws = sampler.num_samples * len(rows) // len(sampler.weights)
        sampler = type(sampler)(
            sampler.weights[rows], draws, sampler.replacement, sampler.generator
        )
    else:
        replacement = getattr(sampler, "replacement", False)
        sampler = data.RandomSampler(subset, replacement, generator=sampler.generator)
    batches = data.BatchSampler(sampler, dataset.batch_size, dataset.drop_last)
    changes = {"dataset": subset, "sampler": sampler, "batch_sampler": batches}
    return datasets.changed_copy(dataset, changes)


def _torch_subset(dataset: Any, rows: np.ndarray) -> Any:
    data = sys.modules["torch"].utils.data
    if type(dataset) is data.TensorDataset:  # training code often reads its `tensors`
        return data.TensorDataset(*(tensor[rows] for tensor in dataset.tensors))
    return data.Subset(dataset, rows.tolist())


def _is_a_stream(dataset: Any) -> bool:
    return isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)


def _tf_subset(dataset: Any, rows: np.ndarray) -> Any:
    """Rebuild the pipeline from its rows. A filter by position would fail after a shuffle."""
    tf = sys.modules["tensorflow"]
    arrays = tf.nest.map_structure(lambda array: array[rows], datasets.read(dataset, "train"))
    subset = tf.data.Dataset.from_tensor_slices(arrays)
    if _shuffles(dataset):
        subset = subset.shuffle(len(rows))
    if not datasets.is_batched(dataset):
        return subset
    first_batch = tf.nest.flatten(next(iter(dataset)))[0]
    has_whole_batches = tf.nest.flatten(dataset.element_spec)[0].shape[0] is not None
    return subset.batch(len(first_batch), drop_remainder=has_whole_batches)


def _shuffles(dataset: Any) -> bool:
    return any("Shuffle" in kind for kind in pipeline_steps(dataset))


def _hold_the_same_values(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two arrays of rows agree, in any order."""
    first, second = (np.sort(array, axis=0) for array in (first, second))
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
