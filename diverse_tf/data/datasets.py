"""A `tf.data` pipeline, read once into arrays. Only its public methods are used."""

from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError, caveat

MAX_BYTES = 8 * 2**30

_ENDLESS = -1


def is_dataset(data: Any) -> bool:
    return hasattr(data, "as_numpy_iterator") and hasattr(data, "element_spec")


def dataset_pair(dataset: Any, name: str) -> tuple[Any, Any]:
    """(x, y) from batches of x or of (x, y). One pass keeps them in step, shuffled or not."""
    if int(dataset.cardinality()) == _ENDLESS:
        raise DiverseError(f"{name} repeats for ever. Pass the data set without .repeat().")
    spec = dataset.element_spec
    if any(len(leaf.shape) == 0 for leaf in _leaves(spec)):
        dataset = dataset.batch(256)
    batches, size = [], 0
    for batch in dataset.as_numpy_iterator():
        batches.append(batch)
        size += sum(getattr(leaf, "nbytes", 0) for leaf in _leaves(batch))
        if size > MAX_BYTES:
            raise DiverseError(
                f"{name} is past the limit of {MAX_BYTES // 2**30} GiB for tf.data. Pass a part "
                "of it with .take(), or memory-mapped arrays."
            )
    if not batches:
        raise DiverseError(f"{name} is empty.")
    try:
        whole = _joined(batches)
    except ValueError as error:
        raise DiverseError(f"The batches of {name} differ in shape. Pad them alike.") from error
    if not isinstance(spec, tuple):
        return whole, None
    if len(whole) > 2:
        caveat(
            "unused_weights", f"The sample weights of {name} are not used: every row counts alike."
        )
    return whole[0], whole[1] if len(whole) > 1 else None


def _leaves(nest: Any) -> list[Any]:
    if isinstance(nest, dict | tuple):
        parts = nest.values() if isinstance(nest, dict) else nest
        return [leaf for part in parts for leaf in _leaves(part)]
    return [nest]


def _joined(batches: list[Any]) -> Any:
    if isinstance(batches[0], dict):
        return {key: _joined([batch[key] for batch in batches]) for key in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(_joined(list(parts)) for parts in zip(*batches, strict=True))
    return np.concatenate(batches)
