"""Keeping pandas objects in step with the rows that they describe."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError


def index_of(*parts: Any) -> pd.Index | None:
    """That of the first of these which is, or holds, a pandas object of the user's."""
    for part in parts:
        if isinstance(part, Table) and part.headers is not None:
            return part.cells.index
        if isinstance(part, pd.Series | pd.DataFrame):
            return part.index
        if _holds_pandas(part):
            return index_of(*(part.values() if isinstance(part, Mapping) else part))
    return None


def aligned(values: Any, rows: pd.Index | None, name: str) -> Any:
    """`values` in the order of `rows`, where their indexes tell how. Otherwise as they are."""
    if rows is not None and _holds_pandas(values):
        if isinstance(values, Mapping):
            return {key: aligned(part, rows, f"{name} {key!r}") for key, part in values.items()}
        return type(values)(aligned(part, rows, name) for part in values)
    if rows is None or not isinstance(values, pd.Series | pd.DataFrame):
        return values
    own = values.index
    if own.equals(rows) or own.nlevels != rows.nlevels:
        return values
    known, is_as_long = rows.isin(own), len(own) == len(rows)
    # An index that counts from 0 may be the original, or one that was made anew and means nothing.
    is_telling = not _counts(rows) and not (_counts(own) and is_as_long)
    if known.all() and is_telling and own.is_unique:
        return values.loc[rows]
    if known.all() and is_as_long:
        raise DiverseError(
            f"The pandas index of {name} is in another order than that of its rows. To match "
            "them by index, pass it with .loc[x.index]; to match by position, with .to_numpy()."
        )
    if known.any() and is_as_long and is_telling:
        raise DiverseError(
            f"The pandas index of {name} has only {known.sum():,} of the {len(rows):,} labels of "
            "its rows. Check that they belong together; to match by position, pass it with "
            ".to_numpy()."
        )
    return values


def _holds_pandas(part: Any) -> bool:
    """A dict or list of columns. A long list holds rows, and is not searched."""
    if not isinstance(part, Mapping | list | tuple):
        return False
    parts = part.values() if isinstance(part, Mapping) else part[:100]
    return any(isinstance(item, pd.Series | pd.DataFrame) for item in parts)


def _counts(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))
