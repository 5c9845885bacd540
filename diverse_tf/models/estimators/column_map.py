"""Match the encoded columns of a previous model with those of the new one.

Two fits of one pipeline encode the same rows differently: a scaler has another mean, and a one-hot
encoder other categories. The match is read off the encoded rows, so it needs no knowledge of the
encoders.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.errors import DiverseError

_MOST_CELLS = 2 * 10**8
_BEYOND = 2.0**100  # a threshold that no value reaches, and that float32 holds exactly
_ROUNDING = 5e-7  # of a float32, after a few operations
_UNMATCHED = (
    "The two models encode the rows differently, in a way that cannot be translated, as when an "
    "imputer, a target encoder or a PCA was fitted to other rows."
)


class Encoded(NamedTuple):
    """Holds rows as a model reads them: an array or a CSC matrix, in which categories are codes."""

    values: Any
    categorical: Collection[int] = ()

    @classmethod
    def of(
        cls,
        x: Any,
        categorical: Collection[int] = (),
        categories: Mapping[int, Sequence[Any]] | None = None,
    ) -> "Encoded":
        """Return the rows `x` as numbers.

        A column of pandas' category type is coded by its list in `categories`, or else by its own.
        An unknown category becomes NaN.
        """
        if sparse.issparse(x):
            return cls(sparse.csc_array(x), categorical)
        if not isinstance(x, pd.DataFrame):
            return cls(np.asarray(x, float), categorical)
        values = np.empty(x.shape, order="F")
        for position, (_, column) in enumerate(x.items()):
            if isinstance(column.dtype, pd.CategoricalDtype):
                known = (categories or {}).get(position, column.cat.categories)
                codes = column.cat.set_categories(known).cat.codes
                column = codes.where(codes >= 0)
            values[:, position] = column.to_numpy(float, na_value=np.nan)
        return cls(values, categorical)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.values.shape[1]

    def column(self, position: int) -> np.ndarray:
        """Return one column as a dense vector."""
        if sparse.issparse(self.values):
            return self.values[:, [position]].toarray().ravel().astype(float)
        return self.values[:, position]


class NumberMatch(NamedTuple):
    """Says that the new column at `position` rises strictly with an old one.

    `old` and `new` are the sorted distinct values of the two, which correspond. An old column that
    is constant may have no counterpart, and then `new` is empty.
    """

    position: int
    old: np.ndarray
    new: np.ndarray

    @property
    def line(self) -> tuple[float, float]:
        """The slope and the intercept that give the old values from the new, if a line does."""
        if not len(self.new):
            return 0.0, self.old[0]
        slope = np.ptp(self.old) / np.ptp(self.new) if len(self.new) > 1 else 1.0
        return slope, self.old[0] - slope * self.new[0]

    def threshold(self, old: float, dtype: Any = np.float64, is_strict: bool = False) -> float:
        """Return one of the `thresholds`."""
        return float(self.thresholds(np.array([old]), dtype, is_strict)[0])

    def thresholds(self, old: np.ndarray, dtype: Any, is_strict: bool = False) -> np.ndarray:
        """Return the thresholds on the new column that split the rows as the `old` ones did.

        A row goes left if its value, as `dtype`, is at most the threshold, or below it if
        `is_strict`.
        """
        if np.array_equal(self.old, self.new):
            return old
        # A threshold beyond all values splits off the missing ones, in any encoding.
        is_beyond = np.abs(old) >= _BEYOND
        within = np.where(is_beyond, 0, old)
        going_left = np.searchsorted(
            self.old.astype(dtype), within, "left" if is_strict else "right"
        )
        if not len(self.new):
            return np.where(is_beyond, old, np.where(going_left, _BEYOND, -_BEYOND))
        slope, _ = self.line
        overshoot = within - np.clip(within, self.old[0], self.old[-1])
        estimates = np.interp(within, self.old, self.new) + overshoot / slope
        if is_strict:  # the threshold is itself a value of the column, which must still go right
            estimates -= _ROUNDING * (np.abs(estimates) + np.abs(within / slope))
        # Rounding must not move any known value to the other side.
        known = np.concatenate([[-np.inf], self.new, [np.inf]]).astype(dtype)
        low, high = known[going_left], known[going_left + 1]
        if is_strict:
            low = np.nextafter(low, high)
        else:
            high = np.nextafter(high, low)
        return np.where(is_beyond, old, np.clip(estimates.astype(dtype), low, high))


class CategoryMatch(NamedTuple):
    """Says that the new column at `position` has the categories of an old one.

    `old_codes` has the old code for each new one, or None if the previous model does not know it.
    """

    position: int
    old_codes: dict[int, int | None]

    def recoded(self, chosen: Collection[int], has_unknown: bool) -> list[int]:
        """Return the new codes of the `chosen` old ones, and if `has_unknown` of any unknown."""
        return [
            new
            for new, old in self.old_codes.items()
            if (has_unknown if old is None else old in chosen)
        ]


class ColumnMap:
    """Finds, for each column that the previous model uses, the new column that says the same.

    `old` and `new` are the same rows in the two encodings. A column without a match is refused only
    when it is asked for.

    Attributes:
        numbers: the matches of the numerical columns that have been asked for.
    """

    def __init__(self, old: Encoded, new: Encoded) -> None:
        self.old = old
        self.new = new
        self.numbers: dict[int, NumberMatch] = {}
        self._categories: dict[int, CategoryMatch] = {}

    @cached_property
    def is_identity(self) -> bool:
        """Whether the two encodings are the same."""
        old, new = self.old.values, self.new.values
        if old.shape != new.shape or sparse.issparse(old) != sparse.issparse(new):
            return False
        if sparse.issparse(old):
            return not (old != new).nnz
        return np.array_equal(old, new, equal_nan=True)

    def number(self, position: int) -> NumberMatch:
        """Return the match of the old numerical column at this position."""
        if position not in self.numbers:
            self.numbers[position] = self._match_number(position)
        return self.numbers[position]

    def category(self, position: int) -> CategoryMatch:
        """Return the match of the old categorical column at this position."""
        if position not in self._categories:
            self._categories[position] = self._match_category(position)
        return self._categories[position]

    def _match_number(self, position: int) -> NumberMatch:
        if self.is_identity:  # any two values describe that
            return NumberMatch(position, np.arange(2.0), np.arange(2.0))
        column = self.old.column(position)
        values = _distinct(column)
        alike = self._new_by_order.get(_order_of(column))
        if alike and len(values):
            nearest = min(alike, key=lambda other: abs(other - position))
            return NumberMatch(nearest, values, _distinct(self.new.column(nearest)))
        if len(values) == 1 and not np.isnan(column).any():
            # Its category is gone from the rows, so its splits go one way, on any complete column.
            for other in self._new_numerical:
                if not np.isnan(self.new.column(other)).any():
                    return NumberMatch(other, values, np.empty(0))
        raise DiverseError(_UNMATCHED)

    def _match_category(self, position: int) -> CategoryMatch:
        old = _codes(self.old.column(position))
        for other in sorted(self.new.categorical, key=lambda other: abs(other - position)):
            pairs = np.unique(np.column_stack([_codes(self.new.column(other)), old]), axis=0)
            pairs = pairs[pairs[:, 0] >= 0]
            known = pairs[pairs[:, 1] >= 0, 1]
            if len(set(pairs[:, 0])) == len(pairs) and len(set(known)) == len(known):
                old_codes = {new: None if code < 0 else code for new, code in pairs.tolist()}
                return CategoryMatch(other, old_codes)
        raise DiverseError(_UNMATCHED)

    @cached_property
    def _new_numerical(self) -> list[int]:
        return [other for other in range(self.new.width) if other not in self.new.categorical]

    @cached_property
    def _new_by_order(self) -> dict[bytes, list[int]]:
        """The positions of the new numerical columns, by the order in which they put the rows."""
        if self.new.values.shape[0] * self.new.width > _MOST_CELLS:
            raise DiverseError(
                f"The two models encode the rows differently, and {self.new.width:,} columns are "
                "too many to match."
            )
        positions = defaultdict(list)
        for position in self._new_numerical:
            positions[_order_of(self.new.column(position))].append(position)
        return dict(positions)


def _distinct(column: np.ndarray) -> np.ndarray:
    return np.unique(column[~np.isnan(column)])


def _order_of(column: np.ndarray) -> bytes:
    """Return a hash that two columns share if one is a strictly rising function of the other."""
    ranks = np.where(np.isnan(column), -1, np.searchsorted(_distinct(column), column))
    return hashlib.sha256(ranks.tobytes()).digest()


def _codes(column: np.ndarray) -> np.ndarray:
    """Return a categorical column as whole numbers, with -1 for a missing or unknown category."""
    return np.where(column >= 0, column, -1).astype(int)
