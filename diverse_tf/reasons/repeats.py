"""Predict each distinct mixed row of a table once.

A *mixed row* takes some columns from a case and the rest from a background row. Many cases share
their values in a few columns, so a mixed row that takes only those is the same for all of them.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from diverse_tf.reasons.cells import Cells, Columns

# The earliest rows are kept, since those that repeat most soon turn up.
_MOST_KEPT_ROWS = 2**18
_MOST_KEPT_FLOATS = 2**23


class Repeats:
    """Recognises mixed rows by a 64-bit key, and keeps their predictions."""

    def __init__(self, columns: Columns, cases: Cells, background: Cells) -> None:
        """Give each value of each column a random number. A row's key is the sum of its values'."""
        rows = [np.concatenate(pair) for pair in zip(cases, background, strict=True)]
        rng = np.random.default_rng(0)
        by_column = []
        for name in columns.names:
            codes, values = pd.factorize(columns.values(rows, name), use_na_sentinel=False)
            by_column.append(rng.integers(2**64, size=len(values), dtype=np.uint64)[codes])
        self._cases, self._background = np.split(np.column_stack(by_column), [len(cases[0])])
        self._kept_keys = pd.Index([], np.uint64)
        self._kept: list[np.ndarray] = []

    def keys(self, cases: np.ndarray, others: np.ndarray, keeps: np.ndarray) -> np.ndarray:
        """Return the key of each mixed row, given its case and background row by position."""
        return np.where(keeps, self._cases[cases], self._background[others]).sum(axis=1)

    def predictions(
        self, keys: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the predictions of the rows with these `keys`, (models, rows, ...).

        `predict` is given the positions of the rows that are new, if there are any.
        """
        places = self._kept_keys.get_indexer(keys)
        unknown = np.flatnonzero(places < 0)
        if not len(unknown):
            return self._kept[0][:, places]
        codes, new_keys = pd.factorize(keys[unknown])
        places[unknown] = len(self._kept_keys) + codes
        new_rows = np.empty(len(new_keys), int)
        new_rows[codes] = unknown  # any row with a key stands for them all
        known = np.concatenate([*self._kept, predict(new_rows)], axis=1)
        if known.shape[1] <= _MOST_KEPT_ROWS and known.size <= _MOST_KEPT_FLOATS:
            self._kept_keys = self._kept_keys.append(pd.Index(new_keys))
            self._kept = [known]
        return known[:, places]
