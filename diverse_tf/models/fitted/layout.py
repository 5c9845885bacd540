"""Record the form of a fitted model's x as JSON, so that it can be given stored rows again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.row_views import dense
from diverse_tf.data.tables import interval_of
from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import DiverseError


@dataclass(frozen=True, eq=False)
class Layout:
    """A layout converts between a model's x and a split's inputs.

    Attributes:
        gaps: by the position of an input, how a missing text is spelt in a run up to format 3.
    """

    narrowed: Narrowed
    is_sparse: bool
    gaps: Mapping[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Layout":
        """Rebuild a layout from the output of `to_json`."""
        template = None
        if (columns := stored["columns"]) is not None:
            template = pd.concat([*map(_blank, columns)], axis=1)
        return cls(Narrowed(template, stored["unread"]), stored["is_sparse"], stored["gaps"])

    def to_json(self) -> dict[str, Any]:
        """Return the layout as JSON. Of an unread column it holds only the name and the dtype."""
        template = self.narrowed.template
        unread = [*self.narrowed.unread]
        columns = None
        if isinstance(template, pd.DataFrame):
            columns = [
                _described(column, position in unread)
                for position, (_, column) in enumerate(template.items())
            ]
        return {
            "columns": columns,
            "unread": unread,
            "is_sparse": self.is_sparse,
            "gaps": self.gaps,
        }

    def inputs_of(self, x: Any, name: str) -> tuple[np.ndarray, ...]:
        """Return `x` as a split's inputs. Refuse what is neither a table nor an array."""
        if sparse.issparse(x):
            return (dense(x),)
        if isinstance(self.narrowed.template, pd.DataFrame) and isinstance(x, np.ndarray):
            x = pd.DataFrame(x)
        if not (inputs := self.narrowed.arrays(as_rows(x))):
            raise DiverseError(f"{name} must be a table or an array, not {type(x).__name__}.")
        return inputs

    def x_of(self, inputs: Sequence[Any]) -> Any:
        """Return a split's inputs in the form of the model's x."""
        if not self.is_sparse:
            return self.narrowed.whole(
                [self._decoded(x, str(position)) for position, x in enumerate(inputs)]
            )
        [rows] = inputs
        # A view of some rows of a sparse matrix is sliced, so that it is never made dense.
        is_a_view = sparse.issparse(getattr(rows, "array", None))
        return rows.array[rows.rows] if is_a_view else sparse.csr_matrix(np.asarray(rows))

    def _decoded(self, array: np.ndarray, position: str) -> np.ndarray:
        """Return the input at this `position` as the model takes it.

        Text that a run stored as bytes is decoded, and the spellings in `gaps` become missing
        values again. Any other array stays as it is.
        """
        if array.dtype.kind != "S":
            return np.asarray(array)
        texts = np.char.decode(array).astype(object)
        for spelling in self.gaps.get(position, ()):
            texts[texts == spelling] = None if spelling == "None" else np.nan
        return texts


def as_rows(x: Any) -> Any:
    """Return a list or a Series as an array. Text stays objects, which need no padding."""
    if not isinstance(x, list | tuple | pd.Series):
        return x
    return np.asarray(x, object if isinstance(next(iter(x), None), str) else None)


def _described(column: pd.Series, is_unread: bool) -> dict[str, Any]:
    """Return a column's name and type as JSON, from which `_blank` makes such a column.

    The categories of a column that the model does not read are left out.
    """
    name = column.name if isinstance(column.name, str) else int(column.name)
    if not isinstance(dtype := column.dtype, pd.CategoricalDtype):
        return {"name": name, "dtype": str(dtype)}
    values = (
        dtype.categories if dtype.categories.dtype.kind in "biuf" else dtype.categories.map(str)
    )
    categorical = {"categories": values.tolist(), "ordered": dtype.ordered}
    if isinstance(dtype.categories, pd.IntervalIndex):
        categorical["are_intervals"] = True
    return {"name": name, "dtype": "object"} if is_unread else {"name": name, **categorical}


def _blank(column: Mapping[str, Any]) -> pd.Series:
    """Return a column of one dummy row, with the name and the type that `_described` recorded."""
    if "categories" in column:
        names = column["categories"]
        categories = [*map(interval_of, names)] if column.get("are_intervals") else names
        dtype = pd.CategoricalDtype(categories, column["ordered"])
        return pd.Series([None], dtype=dtype, name=column["name"])
    return pd.Series([0], name=column["name"]).astype(column["dtype"])
