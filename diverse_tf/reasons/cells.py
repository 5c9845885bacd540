"""Rows in the user's own columns, and the features that those make up."""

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
    """`features` are by name their flat columns, which count across the arrays."""

    features: Mapping[str, Sequence[int]]

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def names(self) -> list[str]:
        return [*self.features]

    @cached_property
    def is_a_table(self) -> bool:
        return all(len(own) == 1 for own in self.features.values())

    def mixed(self, cases: Cells, others: Cells, keeps: np.ndarray) -> Cells:
        """Each of the `others`, with its case's features where its line of `keeps` says so."""
        by_column, end, found = keeps[:, self._feature_of], 0, []
        for case, other in zip(cases, others, strict=True):
            own = by_column[:, end : (end := end + other[:1].size)].reshape(other.shape)
            found.append(np.where(own, case, other))
        return found

    def differing(self, cases: Cells, others: Cells) -> np.ndarray:
        """(cases, others, features)."""
        parts = []
        for case, other in zip(cases, others, strict=True):
            both = np.concatenate([case, other]).reshape(len(case) + len(other), -1)
            if both.dtype == object:  # a missing value may refuse to be compared
                both = pd.factorize(both.ravel())[0].reshape(both.shape)
            parts.append(both[: len(case), None] != both[len(case) :])
        order = np.argsort(self._feature_of, kind="stable")
        firsts = np.searchsorted(self._feature_of[order], np.arange(len(self)))
        return np.logical_or.reduceat(np.concatenate(parts, axis=2)[..., order], firsts, axis=2)

    def values(self, cells: Cells, name: str) -> np.ndarray:
        array, at = self._place(cells, name)
        return cells[array].reshape(len(cells[array]), -1)[:, at]

    def changed(self, case: Cells, values: Mapping[str, np.ndarray]) -> Cells:
        """One case, once for each line of these new values."""
        count = len(next(iter(values.values())))
        found = [np.repeat(array, count, axis=0) for array in case]
        for name, own in values.items():
            array, at = self._place(case, name)
            found[array] = found[array].astype(np.result_type(found[array], own), copy=False)
            found[array].reshape(count, -1)[:, at] = own
        return found

    def _place(self, cells: Cells, name: str) -> tuple[int, int]:
        ends, [column] = np.cumsum([array[:1].size for array in cells]), self.features[name]
        array = int(np.searchsorted(ends, column, "right"))
        return array, column - int(ends[array - 1] if array else 0)

    @cached_property
    def _feature_of(self) -> np.ndarray:
        found = np.zeros(sum(map(len, self.features.values())), int)
        for number, own in enumerate(self.features.values()):
            found[[*own]] = number
        return found


def taken(cells: Cells, rows: Any) -> Cells:
    return [np.asarray(array[rows]) for array in cells]


def typical_rows(cells: Cells, count: int) -> np.ndarray:
    """Rows of which any first few are spread over each column as all the rows are: kernel herding
    (Chen, Welling and Smola, 2010), on the columns' bins."""
    flat = [own for array in cells for own in array.reshape(len(array), -1).T]
    coded = np.hstack([*map(_coded, flat[:: 1 + len(flat) // _CODED_PARTS])], dtype=np.float32)
    coded -= coded.mean(axis=0)
    total, sizes, chosen = np.zeros(coded.shape[1], np.float32), np.square(coded).sum(axis=1), []
    for _ in range(min(count, len(coded))):
        chosen.append(row := int(np.argmin(2 * coded @ total + sizes)))
        total, sizes[row] = total + coded[row], np.inf
    return np.array(chosen)


def _coded(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        codes = pd.factorize(column)[0]
        return codes[:, None] == np.argsort(-np.bincount(codes + 1))[: 2 * _CODED_BINS] - 1
    ranks = pd.Series(column, dtype=float).rank(pct=True, method="max").to_numpy()
    # The last cut sets apart a long tail, which a few rows would otherwise miss or overstate.
    return ranks[:, None] > np.append(np.arange(1, _CODED_BINS) / _CODED_BINS, 0.97)
