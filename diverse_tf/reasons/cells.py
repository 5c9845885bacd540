"""Handle rows in the user's own columns, and the features that those make up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

# An array for each input, or for each column ahead of a preprocess. Text is held as objects.
Cells = Sequence[np.ndarray]
# The predictions of some models, (models, rows, ...).
Predict = Callable[[Cells], np.ndarray]

_CODED_BINS = 8
_CODED_PARTS = 256


@dataclass(frozen=True, eq=False)
class Columns:
    """Reads and changes rows by feature.

    `features` maps each feature's name to its flat columns, which are numbered across the arrays.
    """

    features: Mapping[str, Sequence[int]]

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def names(self) -> list[str]:
        return [*self.features]

    @cached_property
    def is_a_table(self) -> bool:
        """Whether every feature is a single column."""
        return all(len(flat_columns) == 1 for flat_columns in self.features.values())

    def mixed(self, cases: Cells, others: Cells, keeps: np.ndarray) -> Cells:
        """Return rows that take some features from `cases` and the rest from `others`.

        The two are paired row by row. `keeps`, (rows, features), is true where a feature comes from
        the case.
        """
        by_column = keeps[:, self._feature_of]
        mixed_arrays = []
        end = 0
        for case, other in zip(cases, others, strict=True):
            start = end
            end = start + other[:1].size
            from_case = by_column[:, start:end].reshape(other.shape)
            mixed_arrays.append(np.where(from_case, case, other))
        return mixed_arrays

    def differing(self, cases: Cells, others: Cells) -> np.ndarray:
        """Return which features differ between each case and each other row.

        The result is (cases, others, features). A feature differs if any of its columns does.
        """
        parts = []
        for case, other in zip(cases, others, strict=True):
            both = np.concatenate([case, other]).reshape(len(case) + len(other), -1)
            if both.dtype == object:  # a missing value may refuse to be compared
                both = pd.factorize(both.ravel())[0].reshape(both.shape)
            parts.append(both[: len(case), None] != both[len(case) :])
        # Put each feature's columns side by side, so that `reduceat` can join them.
        order = np.argsort(self._feature_of, kind="stable")
        firsts = np.searchsorted(self._feature_of[order], np.arange(len(self)))
        return np.logical_or.reduceat(np.concatenate(parts, axis=2)[..., order], firsts, axis=2)

    def values(self, cells: Cells, name: str) -> np.ndarray:
        """Return every row's value of a feature that is a single column."""
        array, column = self._place(cells, name)
        return cells[array].reshape(len(cells[array]), -1)[:, column]

    def changed(self, case: Cells, values: Mapping[str, np.ndarray]) -> Cells:
        """Return copies of the one row in `case`, in which some features have new values.

        `values` has an array for each such feature, by name. Copy i gets entry i of every array.
        """
        count = len(next(iter(values.values())))
        copies = [np.repeat(array, count, axis=0) for array in case]
        for name, new_values in values.items():
            array, column = self._place(case, name)
            # Widen the type if need be, so that no new value is truncated.
            copies[array] = copies[array].astype(
                np.result_type(copies[array], new_values), copy=False
            )
            copies[array].reshape(count, -1)[:, column] = new_values
        return copies

    def _place(self, cells: Cells, name: str) -> tuple[int, int]:
        """Return the index of the array that holds a feature, and its flat column in that array."""
        ends = np.cumsum([array[:1].size for array in cells])
        [column] = self.features[name]
        array = int(np.searchsorted(ends, column, "right"))
        return array, column - int(ends[array - 1] if array else 0)

    @cached_property
    def _feature_of(self) -> np.ndarray:
        """The feature number of each flat column."""
        feature_of = np.zeros(sum(map(len, self.features.values())), int)
        for number, flat_columns in enumerate(self.features.values()):
            feature_of[[*flat_columns]] = number
        return feature_of


def taken(cells: Cells, rows: Any) -> Cells:
    """Return these rows of every array."""
    return [np.asarray(array[rows]) for array in cells]


def typical_rows(cells: Cells, count: int) -> np.ndarray:
    """Return the positions of `count` rows that stand for all the rows.

    Any first few of them are spread over each column as all the rows are. This is kernel herding
    (Chen, Welling and Smola, 2010), on the columns' bins. Of very many columns, only an evenly
    spaced sample counts.
    """
    columns = [column for array in cells for column in array.reshape(len(array), -1).T]
    indicators = np.hstack(
        [*map(_indicators, columns[:: 1 + len(columns) // _CODED_PARTS])], dtype=np.float32
    )
    indicators -= indicators.mean(axis=0)
    total = np.zeros(indicators.shape[1], np.float32)
    squared_norms = np.square(indicators).sum(axis=1)
    chosen = []
    for _ in range(min(count, len(indicators))):
        # Take the row that brings the chosen rows' centred sum, `total`, closest to 0.
        row = int(np.argmin(2 * indicators @ total + squared_norms))
        chosen.append(row)
        total = total + indicators[row]
        squared_norms[row] = np.inf  # so that it is not chosen again
    return np.array(chosen)


def _indicators(column: np.ndarray) -> np.ndarray:
    """Encode a column as indicators: of its commonest categories, or of exceeding its quantiles."""
    if column.dtype.kind not in "biuf":
        codes = pd.factorize(column)[0]
        # A missing value has the code -1, so the codes are shifted by 1 to be counted.
        return codes[:, None] == np.argsort(-np.bincount(codes + 1))[: 2 * _CODED_BINS] - 1
    ranks = pd.Series(column, dtype=float).rank(pct=True, method="max").to_numpy()
    # The last cut sets apart a long tail, which a few rows would otherwise miss or overstate.
    return ranks[:, None] > np.append(np.arange(1, _CODED_BINS) / _CODED_BINS, 0.97)
