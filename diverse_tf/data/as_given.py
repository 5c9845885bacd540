"""Keep a split in the form in which the user gave it, for their own training."""

from collections import UserDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.prepared import Data
from diverse_tf.data.readers.datasets import is_dataset, with_copied_rows
from diverse_tf.data.readers.folders import is_path
from diverse_tf.data.readers.subsets import count_rows, with_rows
from diverse_tf.data.roles import split_names
from diverse_tf.data.schema import read_by
from diverse_tf.data.tables import Table, as_table, is_tensor
from diverse_tf.errors import DiverseError


@dataclass(frozen=True, eq=False)
class AsGiven:
    """Stands for some `rows` of the user's `split`, or all. The whole split has `count` rows."""

    split: Any
    count: int = -1
    rows: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "AsGiven":
        """Return these of its rows, without copying any data."""
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def copy(self) -> Any:
        """Return a copy of the rows, in the user's form.

        Training code often changes what it is given, as with `table.pop("label")`.
        """
        return _copied(self.split, self.rows, self.count)

    def drawable_rows(self) -> int | None:
        """Return the number of rows in a data set that does not give them as the audit read them.

        A data set that shuffles is one: a retraining must draw its rows by their number, and not
        from the audit's copy. Return None for any split whose rows match that copy by position. A
        folder is refused, since its files cannot be left out.
        """
        if is_path(self.split):
            raise DiverseError(
                "The files of a folder cannot be left out of your own training. Pass arrays or a "
                "data set as train, or leave out new_rows and resample."
            )
        if not is_dataset(self.split):
            return None
        count, is_in_order = count_rows(self.split)
        return None if is_in_order and count == self.count else count


def train_and_val(splits: Mapping[str, Any], column: Any, data: Data) -> tuple[AsGiven, AsGiven]:
    """Return the training and validation splits as the user gave them.

    `column` names the splits of a single table. A table from a file becomes a DataFrame.

    They are for the user's own training function. `data` is the same rows once prepared, which
    tells their number and a file's column types. A generator is refused.
    """

    def for_training(split: Any) -> Any:
        if isinstance(split, Iterator):
            raise DiverseError(
                "A generator can be read only once, and refit needs the rows for each run. Pass "
                "arrays, or a data set that can be read again."
            )
        if not isinstance(split, Table):
            return split
        table = split.as_written() if data.annotations.keeps_spaces else split
        table = read_by(data.annotations.schema, table)
        return table.typed(list(table.cells.columns))

    train = AsGiven(for_training(splits["train"]), len(data.splits["train"]))
    if column is None:
        return train, AsGiven(for_training(splits["val"]), len(data.splits["val"]))
    names = split_names(as_table(splits["train"], "the table"), column).to_numpy()
    val = train.take(np.flatnonzero(names == "val")) if "val" in names else AsGiven(None)
    return train.take(np.flatnonzero(names == "train")), val


def _copied(split: Any, rows: np.ndarray | None, count: int) -> Any:
    """Return a copy of these `rows` of a split, or of all, in the form that the split has.

    `count` is the number of rows in the whole split. A list or tuple of that length is a list of
    rows, and any other is a list of parts, such as (x, y).
    """
    if is_dataset(split):
        copied = with_copied_rows(split)
        return copied if rows is None else with_rows(copied, rows)
    if isinstance(split, dict | UserDict):  # as a tokenizer's output is
        parts = {name: _copied(part, rows, count) for name, part in split.items()}
        return parts if isinstance(split, dict) else type(split)(parts)
    if isinstance(split, tuple | list):
        if len(split) == count:
            taken = split if rows is None else (split[row] for row in rows)
            return type(split)(map(with_copied_rows, taken))
        return type(split)(_copied(part, rows, count) for part in split)
    if isinstance(split, pd.DataFrame | pd.Series):
        return split.copy() if rows is None else split.iloc[rows].copy()
    if isinstance(split, np.ndarray) or sparse.issparse(split):
        if rows is None:
            return split if isinstance(split, np.memmap) else split.copy()
        return (split.tocsr() if sparse.issparse(split) else split)[rows]
    if is_tensor(split):
        return split.clone() if rows is None else split[rows]
    wrapped = nw.from_native(split, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame) and rows is not None:
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return (wrapped[:] if rows is None else wrapped[rows]).to_native()
    return split if rows is None or split is None else np.asarray(split)[rows]
