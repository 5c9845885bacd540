"""The columns of a table that a model is handed but does not read. A run keeps none of them."""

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
    """Between an x and the arrays that are read of it.

    Attributes:
        template: an x. Its first row fills in the `unread` columns, which go by position.
    """

    template: Any
    unread: Collection[int] = ()

    @classmethod
    def of(cls, uses: Sequence[Used], every: Sequence[Any]) -> "Narrowed":
        """A column is unread if making it constant changes none of the `uses`, on `every` split's
        x. A few rows clear most columns, so that all rows are needed about once."""
        if not all(isinstance(x, pd.DataFrame) for x in every):
            return cls(every[0])
        sample, first = _few(every[0]), every[0][:1]

        def flat(columns: Collection[int]) -> Change:
            return lambda frame: _filled(frame.copy(deep=False), first, columns)

        def is_idle(part: list[int]) -> bool:
            """On rows where it has other values. One that has none must be spare altogether."""
            others = [x[_differs(x.iloc[:, part], first.iloc[:, part])] for x in every]
            if not (telling := [_few(x) for x in others if len(x)]):
                return on_the_sample(dropping(part))
            return keeps(uses, telling[:1])(flat(part))

        on_the_sample = keeps(uses, [sample])
        idle = [part for part in _parts(first) if on_the_sample(flat(part)) and is_idle(part)]
        if idle and not (is_kept := keeps(uses, every))(flat([*chain(*idle)])):
            idle = [part for part in idle if is_kept(flat(part))]
            idle = idle if is_kept(flat([*chain(*idle)])) else []
        unread = sorted(chain(*idle))
        return cls(first, unread if len(unread) < first.shape[1] else [])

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


def dropping(columns: Collection[int]) -> Change:
    return lambda frame: frame.iloc[:, np.delete(np.arange(frame.shape[1]), [*columns])]


def keeps(uses: Sequence[Used], frames: Sequence[pd.DataFrame]) -> Callable[[Change], bool]:
    """Whether a change to the frames leaves all their `uses` as they are."""

    def made(used: Used, frame: pd.DataFrame) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return used(frame)
        except Exception:  # it is the user's code, on a table that it was not written for
            return None

    @cache
    def before(use: int, frame: int) -> Any:
        return made(uses[use], frames[frame])

    return lambda change: all(
        _same(before(use, frame), made(uses[use], change(frames[frame])))
        for use, frame in np.ndindex(len(uses), len(frames))
    )


def _parts(frame: pd.DataFrame) -> list[list[int]]:
    """The columns that are tried together: each alone, but for the numbers of a very wide table."""
    is_number = np.array([kind.kind in "biuf" for kind in frame.dtypes])
    numbers = np.array_split(np.flatnonzero(is_number), _MOST_TRIALS)
    return [own.tolist() for own in (*numbers, *np.flatnonzero(~is_number)[:, None]) if len(own)]


def _few(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[evenly_spaced(len(frame), _TRIAL_ROWS)]


def _differs(frame: pd.DataFrame, first: pd.DataFrame) -> np.ndarray:
    # As text, since a cell may be a list or the like.
    as_text = {name: str for name, kind in frame.dtypes.items() if kind == np.dtype(object)}
    own, usual = (
        hash_pandas_object(x.astype(as_text), index=False).to_numpy() for x in (frame, first)
    )
    return own != usual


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
