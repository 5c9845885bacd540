"""Keep pandas objects in step with the rows that they describe."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError


def index_of(*parts: Any) -> pd.Index | None:
    """Return the index of the first part that is, or holds, a pandas object of the user's."""
    for part in parts:
        if isinstance(part, Table) and part.headers is not None:
            return part.cells.index
        if isinstance(part, pd.Series | pd.DataFrame):
            return part.index
        if _holds_pandas(part):
            return index_of(*(part.values() if isinstance(part, Mapping) else part))
    return None


def aligned(values: Any, rows: pd.Index | None, name: str) -> Any:
    """Return `values` in the order of the index `rows`, if their own pandas index tells how.

    Otherwise they are returned as they are, to be matched by position. Where the two indexes
    suggest that this would pair the wrong rows, they are refused, under this `name`. A dict or list
    of pandas columns is aligned column by column.
    """
    if rows is not None and _holds_pandas(values):
        if isinstance(values, Mapping):
            return {key: aligned(part, rows, f"{name} {key!r}") for key, part in values.items()}
        return type(values)(aligned(part, rows, name) for part in values)
    if rows is None or not isinstance(values, pd.Series | pd.DataFrame):
        return values
    index = values.index
    if index.equals(rows) or index.nlevels != rows.nlevels:
        return values
    is_shared = rows.isin(index)
    is_same_length = len(index) == len(rows)
    # An index that counts from 0 may be the original, or one that was made anew and means nothing.
    is_meaningful = not _is_default_index(rows) and not (
        _is_default_index(index) and is_same_length
    )
    if is_shared.all() and is_meaningful and index.is_unique:
        return values.loc[rows]
    if is_shared.all() and is_same_length:
        raise DiverseError(
            f"The pandas index of {name} is in another order than that of its rows. To match "
            "them by index, pass it with .loc[x.index]; to match by position, with .to_numpy()."
        )
    if is_shared.any() and is_same_length and is_meaningful:
        raise DiverseError(
            f"The pandas index of {name} has only {is_shared.sum():,} of the {len(rows):,} labels "
            "of its rows. Check that they belong together; to match by position, pass it with "
            ".to_numpy()."
        )
    return values


def _holds_pandas(part: Any) -> bool:
    """Return whether this is a dict or list of pandas columns.

    A long list holds rows, so only its start is searched.
    """
    if not isinstance(part, Mapping | list | tuple):
        return False
    columns = part.values() if isinstance(part, Mapping) else part[:100]
    return any(isinstance(column, pd.Series | pd.DataFrame) for column in columns)


def _is_default_index(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))
