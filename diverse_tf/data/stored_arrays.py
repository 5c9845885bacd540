"""Convert arrays of rows to and from what a run stores, without a pickle and with nothing lost."""

import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.row_views import dense
from diverse_tf.data.tables import interval_of

_TYPES_SUFFIX = "_types"
_SPARSE_SUFFIXES = ("_data", "_indices", "_indptr", "_shape")
_MOST_DENSITY = 0.1
_LEAST_SPARSE_CELLS = 100_000
# A cell's type is stored as its place here, so add new ones at the end. The first that fits counts.
_CELL_TYPES: tuple[tuple[Any, Callable[[str], Any]], ...] = (
    (str, str),
    (bytes, lambda text: text.encode(errors="surrogateescape")),
    (type(None), lambda _: None),
    (type(pd.NA), lambda _: pd.NA),
    (type(pd.NaT), lambda _: pd.NaT),
    (bool | np.bool_, lambda text: text == "True"),
    (datetime.timedelta | np.timedelta64, pd.Timedelta),
    (int | np.integer, int),
    (float | np.floating, float),
    (datetime.datetime | np.datetime64, pd.Timestamp),
    (datetime.date, datetime.date.fromisoformat),
    (Decimal, Decimal),
    (pd.Interval, interval_of),
)


def packed(name: str, array: Any) -> dict[str, np.ndarray]:
    """Return plain arrays that NumPy can store without a pickle, and `unpacked` turns back.

    An array of objects becomes its text and a code for each cell's type. A large one of mostly
    zeros becomes the parts of a sparse matrix. All their names begin with `name`.
    """
    if array.dtype.kind == "O":
        cell_types = pd.Series([*map(type, array.flat)], dtype=object)
        type_codes = cell_types.map(
            {cell_type: _type_code(cell_type) for cell_type in {*cell_types}}
        ).to_numpy(np.uint8)
        return {name: without_objects(array), name + _TYPES_SUFFIX: type_codes.reshape(array.shape)}
    if (rows := _as_sparse(array)) is None:
        return {name: array}
    parts = rows.data, rows.indices, rows.indptr, np.array(rows.shape)
    return {name + suffix: part for suffix, part in zip(_SPARSE_SUFFIXES, parts, strict=True)}


def unpacked(name: str, stored: Mapping[str, np.ndarray]) -> Any:
    """Return the array that was `packed` under this name."""
    if name + _SPARSE_SUFFIXES[0] in stored:
        *parts, shape = (stored[name + suffix] for suffix in _SPARSE_SUFFIXES)
        rows = sparse.csr_matrix(tuple(parts), shape=tuple(shape))
        rows.check_format()
        return dense(rows)
    if (type_codes := stored.get(name + _TYPES_SUFFIX)) is None:
        return stored[name]
    cells = np.char.decode(stored[name], "utf-8", "surrogateescape").astype(object)
    # Code 0 is text, which the cells already are.
    for code in np.unique(type_codes[type_codes > 0]):
        convert = np.frompyfunc(_CELL_TYPES[code][1], 1, 1)
        cells[type_codes == code] = convert(cells[type_codes == code])
    return cells


def count_of(prefix: str, stored: Mapping[str, np.ndarray]) -> int:
    """Return how many arrays were `packed` under this prefix and a number."""
    return len(
        {name.removeprefix(prefix).partition("_")[0] for name in stored if name.startswith(prefix)}
    )


def without_objects(array: np.ndarray) -> np.ndarray:
    """Return text as UTF-8 bytes, which NumPy stores without a pickle and Keras reads as it is."""
    if array.dtype.kind != "O":
        return array
    encoded = [cell if isinstance(cell, bytes) else str(cell).encode() for cell in array.flat]
    return np.array(encoded, bytes).reshape(array.shape)


def _type_code(cell_type: type) -> int:
    """Return the code under which a cell's type is stored. Any other type is kept as its text."""
    return next(
        (
            code
            for code, (known_type, _) in enumerate(_CELL_TYPES)
            if issubclass(cell_type, known_type)
        ),
        0,
    )


def _as_sparse(array: Any) -> Any:
    """Return an array or a `RowView` as a sparse matrix, or None if it is to be stored dense.

    An array must be large and mostly zeros. A view must be of a sparse matrix, and not divided.
    """
    if not isinstance(array, np.ndarray):  # a view
        is_sparse = sparse.issparse(array.array) and array.divisor is None
        return array.array[array.rows] if is_sparse else None
    is_large = array.ndim == 2 and array.size >= _LEAST_SPARSE_CELLS
    if not is_large or array.dtype.kind not in "biuf" or array.dtype == np.float16:
        return None
    return (
        sparse.csr_matrix(array) if np.count_nonzero(array) < _MOST_DENSITY * array.size else None
    )
