"""Make and check tables of ranks: a row per model, a column per feature, 1 the most important."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy  # it loads `stats` and `optimize`, a second's work, only on first use

from diverse_tf.data.readers.datasets import rows_of
from diverse_tf.data.row_views import dense
from diverse_tf.errors import DiverseError, listing

MAX_FEATURES = 2_000
MAX_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class Rankings:
    """Hold checked mid-ranks, (models, features)."""

    ranks: np.ndarray
    features: pd.Index

    @cached_property
    def wins(self) -> np.ndarray:
        """wins[i, j] is how many models put feature i strictly ahead of j."""
        # Mid-ranks are multiples of a half, so twice them fits a small integer exactly.
        doubled = np.ascontiguousarray((2 * self.ranks.T).astype(np.int16))
        return np.array(
            [
                [np.count_nonzero(ahead) for ahead in feature_ranks < doubled]
                for feature_ranks in doubled
            ]
        )

    def distance(self, consensus: np.ndarray) -> float:
        """Count the (model, pair)s that a ranking contradicts. A tie on either side counts half."""
        ahead = consensus[:, None] < consensus
        models, features = self.ranks.shape
        comparisons = models * features * (features - 1) / 2
        net_agreement = (self.wins - self.wins.T)[ahead].sum()
        return float(comparisons - net_agreement) / 2


def to_ranks(importances: Any) -> pd.DataFrame:
    """Rank each model's features, from the largest importance. Ties share their mean rank.

    >>> to_ranks([[0.1, 0.7, 0.1]]).to_numpy()
    array([[2.5, 1. , 2.5]])
    """
    table = numeric_table(importances, "importances")
    _check_size(table)
    return pd.DataFrame(scipy.stats.rankdata(-table.to_numpy(), axis=1), table.index, table.columns)


def checked_rankings(ranks: Any) -> Rankings:
    """Return `ranks` as mid-ranks, and refuse a table that does not hold ranks.

    Ties may be written in any usual way: 1, 2.5, 2.5, 4 or 1, 2, 2, 4 or 1, 2, 2, 3.
    """
    table = numeric_table(ranks, "ranks")
    _check_size(table)
    values = table.to_numpy()
    bad = (values < 1) | (values > values.shape[1]) | (2 * values % 1 != 0)
    if bad.any():
        raise DiverseError(
            f"ranks: {_cell(table, bad)}, but ranks run from 1 to {values.shape[1]}. "
            "For importances, use dv.ranking.to_ranks first."
        )
    return Rankings(scipy.stats.rankdata(values, axis=1), table.columns)


def numeric_table(data: Any, name: str) -> pd.DataFrame:
    """Return `data` as finite floats under distinct column names, or refuse it by its `name`."""
    data = dense(rows_of(data, name))
    try:
        table = data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data))
    except ValueError as error:
        raise DiverseError(f"{name} must be a table with rows of one length.") from error
    if table.empty or np.ndim(data) != 2:
        raise DiverseError(f"{name} must have rows and columns; its shape is {np.shape(data)}.")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique()
        raise DiverseError(f"{name} has more than one column named {listing(repeated)}.")
    is_numeric = all(dtype.kind in "biuf" for dtype in table.dtypes)
    numbers = table if is_numeric else table.apply(pd.to_numeric, errors="coerce")
    values = numbers.to_numpy(float, na_value=np.nan)
    bad = ~np.isfinite(values)
    if bad.any():
        raise DiverseError(f"{name}: {_cell(table, bad)}, not a finite number.")
    return pd.DataFrame(values, table.index, table.columns, copy=False)


def tied_ranks(order: np.ndarray, starts_block: np.ndarray) -> np.ndarray:
    """Return the mid-ranks of an order that is cut into blocks of tied features."""
    ranks = np.empty(len(order))
    ranks[order] = scipy.stats.rankdata(np.cumsum(starts_block))
    return ranks


def uncrossed(linked: np.ndarray) -> np.ndarray:
    """Cut an order into as many blocks as possible, and return a mask of where each starts.

    Positions i and j must stay in one block where `linked[i, j]` is true. So a block starts
    wherever no earlier position is linked to this one or a later one.
    """
    size = len(linked)
    farthest = np.where(linked | linked.T, np.arange(size), 0).max(axis=1)
    return np.concatenate([[True], np.maximum.accumulate(farthest)[:-1] < np.arange(1, size)])


def _check_size(table: pd.DataFrame) -> None:
    if table.shape[1] > MAX_FEATURES or table.size > MAX_CELLS:
        raise DiverseError(
            f"{len(table):,} models by {table.shape[1]:,} features is past the limit of "
            f"{MAX_FEATURES:,} features and {MAX_CELLS:,} cells. Group the features."
        )


def _cell(table: pd.DataFrame, bad: np.ndarray) -> str:
    row, column = np.argwhere(bad)[0]
    return f"row {table.index[row]}, column {table.columns[column]} holds {table.iat[row, column]}"
