"""Checked rows of one split."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.row_views import picked
from diverse_tf.data.stored_arrays import count_of, packed, unpacked, without_objects
from diverse_tf.errors import DiverseError, caveat

_HASH_ELEMENTS = 2**22
_HELD_OUT_SHARE = 0.1
_STORED_BYTES = 2**27
_STREAM = 3
_SAMPLE_STREAM = 9


@dataclass(frozen=True, eq=False)
class Split:
    """One array for each input of the model, and the labels and weights if there are any.

    `origin` is for messages: the user's split that these rows were picked from, and their places.
    `columns` are those of the user's table, if `preprocess` made the inputs of them.
    """

    inputs: tuple[np.ndarray, ...]
    labels: np.ndarray | None
    weights: np.ndarray | None = None
    origin: tuple[str, np.ndarray] | None = None
    columns: tuple[np.ndarray, ...] = ()

    def __len__(self) -> int:
        return len(self.inputs[0])

    def take(self, rows: Any) -> "Split":
        """A copy of these rows, unless they are large."""
        labels, weights = (None if a is None else a[rows] for a in (self.labels, self.weights))
        inputs = tuple(picked(array, np.asarray(rows)) for array in self.inputs)
        return Split(inputs, labels, weights, None, tuple(own[rows] for own in self.columns))

    @property
    def as_given(self) -> "Split":
        """With inputs that the user would recognise."""
        return replace(self, inputs=self.columns or self.inputs, columns=())

    def arrays(self) -> dict[str, np.ndarray]:
        """By the names under which they are stored."""
        return {
            k: a for name, array in self._named().items() for k, a in packed(name, array).items()
        }

    @classmethod
    def of_arrays(cls, stored: Mapping[str, np.ndarray]) -> "Split":
        count = max(count_of("input_", stored), 1)
        inputs = tuple(unpacked(f"input_{index}", stored) for index in range(count))
        width = count_of("column_", stored)
        columns = tuple(unpacked(f"column_{index}", stored) for index in range(width))
        labels = unpacked("labels", stored) if count_of("labels", stored) else None
        return cls(inputs, labels, stored.get("weights"), None, columns)

    def _named(self) -> dict[str, np.ndarray]:
        inputs = {f"input_{index}": x for index, x in enumerate(self.inputs)}
        inputs |= {f"column_{index}": x for index, x in enumerate(self.columns)}
        named = {"labels": self.labels, "weights": self.weights}
        return inputs | {name: array for name, array in named.items() if array is not None}

    def part(self, rows: np.ndarray, name: str) -> "Split":
        """`take`, for rows that messages should still number as the user's `name` does."""
        name, places = self.origin or (name, np.arange(len(self)))
        return replace(self.take(rows), origin=(name, places[rows]))

    @property
    def most_stored_rows(self) -> int:
        return _STORED_BYTES // sum(max(array[:1].nbytes, 1) for array in self.inputs)

    def stored_copy(self, most_rows: int | None = None) -> "Split | None":
        """For a run to keep: evenly spaced rows up to `most_rows`, or else all or nothing."""
        fitting = self.most_stored_rows
        if most_rows is None and fitting < len(self):
            return None
        count = max(min(len(self), fitting, most_rows or fitting), 1)
        return self.take(evenly_spaced(len(self), count))

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for array in map(without_objects, self._named().values()):
            digest.update(repr((array.shape, array.dtype.str)).encode())
            block = max(1, _HASH_ELEMENTS // array[:1].size)
            for start in range(0, len(array), block):
                digest.update(array[start : start + block].tobytes())
        return digest.hexdigest()


def arrays_of(x: Any) -> tuple[np.ndarray, ...]:
    """The `inputs` for any model's x: an array, a DataFrame or a dict of arrays. Else none."""
    if isinstance(x, pd.DataFrame):
        return tuple(_array_of(column) for _, column in x.items())
    arrays = tuple(x.values()) if isinstance(x, dict) else (x,)
    are_rows = all(isinstance(array, np.ndarray) and array.ndim and array.size for array in arrays)
    return arrays if are_rows and len({len(array) for array in arrays}) == 1 else ()


def _array_of(column: pd.Series) -> np.ndarray:
    if column.dtype in ("datetime64[ns]", "timedelta64[ns]"):  # NumPy would make numbers of these
        return column.to_numpy(object)
    array = column.to_numpy()
    return array if array.dtype.kind in "biuf" else array.astype(object)


def like(x: Any, arrays: Sequence[np.ndarray]) -> Any:
    """The reverse of `arrays_of`: these arrays, in the form and the dtypes of `x`."""
    if isinstance(x, pd.DataFrame):
        columns = map(_typed, arrays, x.dtypes)
        return pd.DataFrame(dict(enumerate(columns))).set_axis(x.columns, axis=1)
    return dict(zip(x, arrays, strict=True)) if isinstance(x, dict) else arrays[0]


def _typed(array: np.ndarray, kind: Any) -> pd.Series:
    """No value is lost: numbers keep their own type, and a new category is added."""
    if isinstance(kind, pd.CategoricalDtype):
        new = pd.Index(pd.unique(array)).dropna().difference(kind.categories, sort=False)
        known = kind.categories.append(new) if len(new) else kind.categories
        return pd.Series(pd.Categorical(array, known, kind.ordered))
    if isinstance(kind, np.dtype) and kind.kind in "biuf":
        return pd.Series(array)
    column = pd.Series(array, dtype=array.dtype)
    if isinstance(kind, pd.BooleanDtype):  # runs up to format 3 have these as text
        column = column.map({"True": True, "False": False, True: True, False: False})
    return column.astype(kind)


def hold_out(train: Split, seed: int, keeps_train: bool = False) -> tuple[Split, Split]:
    """A random tenth of the training rows as validation rows."""
    if len(train) < 2:
        raise DiverseError("train has one row, so none can be held out. Pass a validation split.")
    held = held_out_rows(len(train), seed)
    count = len(held)
    if keeps_train:
        caveat(
            "no_held_out_val",
            f"There is no validation split, so the validation figures are from {count:,} of the "
            "training rows, and flatter every model.",
        )
        return train, train.part(held, "train")
    caveat(
        "held_out_val",
        f"There is no validation split, so 10% of train ({count:,} rows) is held out to decide "
        "membership. If the model was trained on them, members may do worse on new data.",
    )
    return train.part(np.delete(np.arange(len(train)), held), "train"), train.part(held, "train")


def stratified_sample(split: Split, count: int | None, seed: int) -> Split:
    """`count` rows, in which each class has its share to within one row."""
    if count is None or count >= len(split) or split.labels is None:
        return split
    shuffled = np.random.default_rng([seed, _SAMPLE_STREAM]).permutation(len(split))
    by_class = shuffled[np.lexsort(split.labels[shuffled].reshape(len(split), -1).T)]
    chosen = by_class[(2 * np.arange(count) + 1) * len(split) // (2 * count)]
    return split.part(np.sort(chosen), "train")


def evenly_spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def held_out_rows(rows: int, seed: int) -> np.ndarray:
    order = np.random.default_rng([seed, _STREAM]).permutation(rows)
    return np.sort(order[: max(1, round(_HELD_OUT_SHARE * rows))])
