"""The columns of a table that a model is handed but does not read. A run keeps none of them."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.row_views import RowView
from diverse_tf.data.splits import arrays_of, evenly_spaced, like

# From a table to all that the model makes of it: arrays, or tables, lists or dicts of them.
Used = Callable[[pd.DataFrame], Any]

_TRIAL_ROWS = 64


@dataclass(frozen=True, eq=False)
class Narrowed:
    """Between an x and the arrays that are read of it.

    Attributes:
        template: an x. Its first row fills in the `unread` columns, which go by position.
    """

    template: Any
    unread: Collection[int] = ()

    @classmethod
    def of(cls, used: Used, every: Sequence[Any]) -> "Narrowed":
        """A column is unread if making it constant changes nothing, on `every` split's x."""
        if not all(isinstance(x, pd.DataFrame) for x in every):
            return cls(every[0])
        sample, first = every[0].iloc[evenly_spaced(len(every[0]), _TRIAL_ROWS)], every[0][:1]

        def flat(columns: Collection[int]) -> Callable[[pd.DataFrame], pd.DataFrame]:
            return lambda frame: _filled(frame.copy(deep=False), first, columns)

        def varies(at: int) -> bool:
            return any(not x.iloc[:, [at]].equals(flat([at])(x).iloc[:, [at]]) for x in every)

        is_kept = keeps(used, [sample])
        unread = [at for at in range(sample.shape[1]) if is_kept(flat([at]))]
        if unread:
            is_kept = keeps(used, every)
            unread = [at for at in unread if varies(at) or is_kept(dropping([at]))]
            if not is_kept(flat(unread)):
                unread = [at for at in unread if is_kept(flat([at]))]
                unread = unread if is_kept(flat(unread)) else []
        return cls(first, unread if len(unread) < sample.shape[1] else [])

    def arrays(self, x: Any) -> tuple[np.ndarray, ...]:
        return arrays_of(dropping(self.unread)(x) if self.unread else x)

    def whole(self, arrays: Sequence[np.ndarray]) -> Any:
        """The reverse of `arrays`."""
        if not self.unread:
            return like(self.template, arrays)
        read = like(dropping(self.unread)(self.template), arrays)
        whole = self.template.iloc[np.zeros(len(read), int)].reset_index(drop=True)
        for column, at in enumerate(np.delete(np.arange(whole.shape[1]), [*self.unread])):
            whole.isetitem(at, read.iloc[:, column])
        return whole


def dropping(columns: Collection[int]) -> Callable[[pd.DataFrame], pd.DataFrame]:
    return lambda frame: frame.iloc[:, np.delete(np.arange(frame.shape[1]), [*columns])]


def keeps(used: Used, frames: Sequence[pd.DataFrame]) -> Callable[[Any], bool]:
    """Whether a change to each of the frames leaves what is `used` as it is."""

    def made(frame: pd.DataFrame) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return used(frame)
        except Exception:  # it is the user's code, on a table that it was not written for
            return None

    before = [made(frame) for frame in frames]
    return lambda change: all(
        _same(own, made(change(frame))) for own, frame in zip(before, frames, strict=True)
    )


def _filled(frame: pd.DataFrame, first: pd.DataFrame, columns: Collection[int]) -> pd.DataFrame:
    for at in columns:
        frame.isetitem(at, first.iloc[np.zeros(len(frame), int), at].set_axis(frame.index))
    return frame


def _same(first: Any, second: Any) -> bool:
    if first is None or type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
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
    return pd.Series(np.ravel(first)).equals(pd.Series(np.ravel(second)))
