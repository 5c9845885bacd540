"""Find the columns that a model is handed but does not read. A run keeps none of them."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object
from scipy import sparse

from diverse_tf.data.row_views import RowView
from diverse_tf.data.splits import arrays_of, evenly_spaced, like

# From a table to all that the model makes of it: arrays, or tables, lists or dicts of them.
Used = Callable[[pd.DataFrame], Any]
Change = Callable[[pd.DataFrame], pd.DataFrame]

_TRIAL_ROWS = 64
_MOST_TRIALS = 500


@dataclass(frozen=True, eq=False)
class Narrowed:
    """Converts between an x and the arrays of it that the model reads.

    Attributes:
        template: an x. Its first row fills in the `unread` columns, which go by position.
    """

    template: Any
    unread: Collection[int] = ()

    @classmethod
    def of(cls, uses: Sequence[Used], xs: Sequence[Any]) -> "Narrowed":
        """Find the columns that the model does not read, given the x of each split.

        Each of `uses` is a function from a table to what the model makes of it. A column is unread
        if making it constant changes none of their results, on any of the `xs`. A few rows rule out
        most columns, so that all rows are needed about once. Only DataFrames are narrowed.
        """
        if not all(isinstance(x, pd.DataFrame) for x in xs):
            return cls(xs[0])
        sample = _trial_rows(xs[0])
        first_row = xs[0][:1]

        def made_constant(columns: Collection[int]) -> Change:
            return lambda frame: _fill_with_first_row(frame.copy(deep=False), first_row, columns)

        def is_unread(group: list[int]) -> bool:
            """Return whether these columns are ignored on rows that differ from the first.

            Making them constant proves nothing if they already are. They then count as unread only
            if they can be dropped.
            """
            varying = [x[_differs(x.iloc[:, group], first_row.iloc[:, group])] for x in xs]
            if not (samples := [_trial_rows(x) for x in varying if len(x)]):
                return keeps_on_sample(dropping(group))
            return keeps(uses, samples[:1])(made_constant(group))

        keeps_on_sample = keeps(uses, [sample])
        unread_groups = [
            group
            for group in _trial_groups(first_row)
            if keeps_on_sample(made_constant(group)) and is_unread(group)
        ]
        # Confirm on all rows: all the groups at once, or else those that pass alone, or else none.
        keeps_on_all = keeps(uses, xs)
        if unread_groups and not keeps_on_all(made_constant([*chain(*unread_groups)])):
            unread_groups = [group for group in unread_groups if keeps_on_all(made_constant(group))]
            if not keeps_on_all(made_constant([*chain(*unread_groups)])):
                unread_groups = []
        unread = sorted(chain(*unread_groups))
        return cls(first_row, unread if len(unread) < first_row.shape[1] else [])

    def arrays(self, x: Any) -> tuple[np.ndarray, ...]:
        """Return the arrays of `x`, without its unread columns."""
        return arrays_of(dropping(self.unread)(x) if self.unread else x)

    def whole(self, arrays: Sequence[np.ndarray]) -> Any:
        """Return a whole x from the arrays that are read. This is the reverse of `arrays`."""
        if not self.unread:
            return like(self.template, arrays)
        read = like(dropping(self.unread)(self.template), arrays)
        whole = self.template.iloc[np.zeros(len(read), int)].reset_index(drop=True)
        for column, position in enumerate(np.delete(np.arange(whole.shape[1]), [*self.unread])):
            whole.isetitem(position, read.iloc[:, column])
        return whole


def dropping(columns: Collection[int]) -> Change:
    """Return a function that drops the columns at these positions from a frame."""
    return lambda frame: frame.iloc[:, np.delete(np.arange(frame.shape[1]), [*columns])]


def keeps(uses: Sequence[Used], frames: Sequence[pd.DataFrame]) -> Callable[[Change], bool]:
    """Return a function that says whether a change to the frames leaves all `uses` as they are.

    Each of `uses` is a function of a frame, whose result is compared before and after the change.
    One that raises an exception counts as changed.
    """

    def output_of(used: Used, frame: pd.DataFrame) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return used(frame)
        except Exception:  # it is the user's code, on a table that it was not written for
            return None

    @cache
    def before(use: int, frame: int) -> Any:
        return output_of(uses[use], frames[frame])

    return lambda change: all(
        _same(before(use, frame), output_of(uses[use], change(frames[frame])))
        for use, frame in np.ndindex(len(uses), len(frames))
    )


def _trial_groups(frame: pd.DataFrame) -> list[list[int]]:
    """Return the positions of the columns, in the groups that are tested for being unread.

    Each column is a group of its own, except that the numeric columns of a very wide table share
    `_MOST_TRIALS` groups, to limit the calls to the model.
    """
    is_number = np.array([dtype.kind in "biuf" for dtype in frame.dtypes])
    numbers = np.array_split(np.flatnonzero(is_number), _MOST_TRIALS)
    return [
        group.tolist() for group in (*numbers, *np.flatnonzero(~is_number)[:, None]) if len(group)
    ]


def _trial_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[evenly_spaced(len(frame), _TRIAL_ROWS)]


def _differs(frame: pd.DataFrame, first_row: pd.DataFrame) -> np.ndarray:
    """Return which rows of the frame differ from `first_row`."""
    # As text, since a cell may be a list or the like.
    as_text = {name: str for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)}
    row_hashes, first_hash = (
        hash_pandas_object(x.astype(as_text), index=False).to_numpy() for x in (frame, first_row)
    )
    return row_hashes != first_hash


def _fill_with_first_row(
    frame: pd.DataFrame, first_row: pd.DataFrame, columns: Collection[int]
) -> pd.DataFrame:
    """Set every cell in these `columns` to the value in `first_row`, and return `frame` itself."""
    for position in columns:
        frame.isetitem(
            position, first_row.iloc[np.zeros(len(frame), int), position].set_axis(frame.index)
        )
    return frame


def _same(first: Any, second: Any) -> bool:
    """Return whether two outputs are exactly equal. None, for a failed call, equals nothing."""
    if first is None or type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(
            _same(first[key], second[key]) for key in first
        )
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, pd.DataFrame | pd.Series):
        return first.equals(second)
    if np.shape(first) != np.shape(second):
        return False
    if isinstance(first, RowView) and sparse.issparse(first.array):
        first, second = first.array, second.array
    if sparse.issparse(first):
        return not (first != second).nnz
    # Unlike ==, `equals` counts NaN as equal to NaN.
    return pd.Series(np.ravel(first)).equals(pd.Series(np.ravel(second)))
