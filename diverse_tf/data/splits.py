"""Hold the checked rows of one split, and draw parts of them."""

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
_HOLD_OUT_STREAM = 3
_SAMPLE_STREAM = 9


@dataclass(frozen=True, eq=False)
class Split:
    """Holds one array for each input of the model, and the labels and weights if there are any.

    `origin` is for messages: the user's split that these rows were picked from, and their places.
    `columns` are those of the user's table, if `preprocess` made the inputs of them.
    `clusters` has a number for each row, if some rows belong together. Those share one.
    """

    inputs: tuple[np.ndarray, ...]
    labels: np.ndarray | None
    weights: np.ndarray | None = None
    origin: tuple[str, np.ndarray] | None = None
    columns: tuple[np.ndarray, ...] = ()
    clusters: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.inputs[0])

    def take(self, rows: Any) -> "Split":
        """Return a copy of these rows. Large inputs become views instead."""
        by_row = self.labels, self.weights, self.clusters
        labels, weights, clusters = (None if array is None else array[rows] for array in by_row)
        inputs = tuple(picked(array, np.asarray(rows)) for array in self.inputs)
        columns = tuple(column[rows] for column in self.columns)
        return Split(inputs, labels, weights, None, columns, clusters)

    @property
    def as_given(self) -> "Split":
        """The split with inputs that the user would recognise: their `columns`, if it has those."""
        return replace(self, inputs=self.columns or self.inputs, columns=())

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by the names under which they are stored."""
        return {
            key: part
            for name, array in self._named().items()
            for key, part in packed(name, array).items()
        }

    @classmethod
    def of_arrays(cls, stored: Mapping[str, np.ndarray]) -> "Split":
        """Rebuild a split from what `arrays` returned."""
        input_count = max(count_of("input_", stored), 1)
        inputs = tuple(unpacked(f"input_{index}", stored) for index in range(input_count))
        column_count = count_of("column_", stored)
        columns = tuple(unpacked(f"column_{index}", stored) for index in range(column_count))
        labels = unpacked("labels", stored) if count_of("labels", stored) else None
        return cls(inputs, labels, stored.get("weights"), None, columns, stored.get("clusters"))

    def _named(self) -> dict[str, np.ndarray]:
        inputs = {f"input_{index}": x for index, x in enumerate(self.inputs)}
        inputs |= {f"column_{index}": x for index, x in enumerate(self.columns)}
        named = {"labels": self.labels, "weights": self.weights}
        return inputs | {name: array for name, array in named.items() if array is not None}

    def part(self, rows: np.ndarray, name: str) -> "Split":
        """Return these rows as `take` does, but let messages number them as in the split `name`."""
        name, positions = self.origin or (name, np.arange(len(self)))
        return replace(self.take(rows), origin=(name, positions[rows]))

    @property
    def most_stored_rows(self) -> int:
        """The number of rows that fit in the space that a run has for a split."""
        return _STORED_BYTES // sum(max(array[:1].nbytes, 1) for array in self.inputs)

    def stored_copy(self, most_rows: int | None = None) -> "Split | None":
        """Return the rows that a run's folder keeps of this split, within `most_stored_rows`.

        With `most_rows`, they are an evenly spaced sample of at most so many. Without it, they are
        all the rows, or None if those do not fit.
        """
        capacity = self.most_stored_rows
        if most_rows is None and capacity < len(self):
            return None
        count = max(min(len(self), capacity, most_rows or capacity), 1)
        return self.take(evenly_spaced(len(self), count))

    @cached_property
    def sha256(self) -> str:
        """A hash of the shapes, dtypes and contents of all its arrays."""
        digest = hashlib.sha256()
        for array in map(without_objects, self._named().values()):
            digest.update(repr((array.shape, array.dtype.str)).encode())
            block = max(1, _HASH_ELEMENTS // array[:1].size)
            for start in range(0, len(array), block):
                digest.update(array[start : start + block].tobytes())
        return digest.hexdigest()


def arrays_of(x: Any) -> tuple[np.ndarray, ...]:
    """Return the `inputs` for an x that is an array, a DataFrame or a dict of arrays, else ()."""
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
    """Return these arrays in the form and the dtypes of `x`. This is the reverse of `arrays_of`."""
    if isinstance(x, pd.DataFrame):
        columns = map(_typed, arrays, x.dtypes)
        return pd.DataFrame(dict(enumerate(columns))).set_axis(x.columns, axis=1)
    return dict(zip(x, arrays, strict=True)) if isinstance(x, dict) else arrays[0]


def _typed(array: np.ndarray, dtype: Any) -> pd.Series:
    """Return a column in this dtype, but lose no value.

    Numbers keep their own type, and a new category is added.
    """
    if isinstance(dtype, pd.CategoricalDtype):
        new_categories = (
            pd.Index(pd.unique(array)).dropna().difference(dtype.categories, sort=False)
        )
        categories = (
            dtype.categories.append(new_categories) if len(new_categories) else dtype.categories
        )
        return pd.Series(pd.Categorical(array, categories, dtype.ordered))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pd.Series(array)
    column = pd.Series(array, dtype=array.dtype)
    if isinstance(dtype, pd.BooleanDtype):  # runs up to format 3 have these as text
        column = column.map({"True": True, "False": False, True: True, False: False})
    return column.astype(dtype)


def hold_out(
    train: Split, seed: int, keeps_train: bool = False, why: str | None = None
) -> tuple[Split, Split]:
    """Return training and validation splits, with a random tenth of `train` as validation rows.

    `keeps_train` leaves those rows in the training split as well.

    Either way, a caveat tells the user where the validation rows come from. It ends with `why`
    cross-validation could not take their place, if that was tried.
    """
    if len(train) < 2:
        raise DiverseError("train has one row, so none can be held out. Pass a validation split.")
    val_rows = held_out_rows(train, seed)
    count = len(val_rows)
    ending = f" Cross-validation could not take their place. {why}" if why else ""
    if keeps_train:
        caveat(
            "no_held_out_val",
            f"There is no validation split, so the validation figures are from {count:,} of the "
            f"training rows, and flatter every model.{ending}",
        )
    else:
        caveat(
            "held_out_val",
            f"There is no validation split, so 10% of train ({count:,} rows) is held out to decide "
            "membership. If the model was trained on them, members may do worse on new "
            f"data.{ending}",
        )
    return parted(train, val_rows, keeps_train)


def parted(train: Split, val_rows: np.ndarray, keeps_train: bool) -> tuple[Split, Split]:
    """Return the training split, without the `val_rows` unless it `keeps_train`, and those rows."""
    val = train.part(val_rows, "train")
    if keeps_train:
        return train, val
    return train.part(np.delete(np.arange(len(train)), val_rows), "train"), val


def stratified_sample(split: Split, count: int | None, seed: int) -> Split:
    """Return `count` rows, in which each class has its share to within one row."""
    if count is None or count >= len(split) or split.labels is None:
        return split
    shuffled = np.random.default_rng([seed, _SAMPLE_STREAM]).permutation(len(split))
    # With the rows sorted by class, and shuffled within each, take the middle row of each of
    # `count` equal stretches.
    by_class = shuffled[np.lexsort(split.labels[shuffled].reshape(len(split), -1).T)]
    chosen = by_class[(2 * np.arange(count) + 1) * len(split) // (2 * count)]
    return split.part(np.sort(chosen), "train")


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Return up to `most` evenly spaced positions among `count` rows."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def held_out_rows(train: Split, seed: int) -> np.ndarray:
    """Return the sorted positions of the rows that `hold_out` takes for validation.

    They are a random tenth of the rows, or of the clusters if there are any, so that rows which
    belong together stay on one side.
    """
    units = np.arange(len(train)) if train.clusters is None else pd.factorize(train.clusters)[0]
    count = units.max() + 1
    order = np.random.default_rng([seed, _HOLD_OUT_STREAM]).permutation(count)
    return np.flatnonzero(np.isin(units, order[: max(1, round(_HELD_OUT_SHARE * count))]))
