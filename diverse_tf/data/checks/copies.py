"""Detect equal rows that are copies of one case, as oversampling before a split makes them.

A table of a few coded columns has many equal rows by nature, and its test rows match training rows
as often as those match each other. So do copies. Two things set copies apart: they agree in values
that are too rare to meet by chance, and they agree in their label.
"""

import numpy as np
import pandas as pd

_BY_CHANCE = 1e-3  # a row is rare if fewer of its equals than this are expected among all the rows
_MAX_CONFLICT_SHARE = 0.05  # of the conflicts that labels drawn at random would have


def is_copy(keys: np.ndarray, parts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return whether each row's equals, if it has any, must be copies of it.

    Args:
        keys: a number for each row, which equal rows share.
        parts: likewise for each of its columns or runs of columns, (rows, parts).
        labels: a code for each row's label, or -1 if it has none.
    """
    _, first_rows, row_codes = np.unique(keys, return_index=True, return_inverse=True)
    log_chance = sum(map(_log_chances, parts[first_rows].T))
    # With independent columns, a row's expected number of equals is its chance times the rows.
    is_rare = (log_chance + np.log(len(keys)) < np.log(_BY_CHANCE))[row_codes]
    is_known = is_rare & (labels >= 0)
    return is_rare & _have_one_label(row_codes[is_known], labels[is_known])


def _log_chances(values: np.ndarray) -> np.ndarray:
    """Estimate, for each distinct row, the log chance that another case has its value in a column.

    `values` is that column. The commonest value counts as certain, so that the zeros of one-hot
    columns add nothing.
    """
    codes = pd.factorize(values)[0]
    counts = np.bincount(codes).astype(float)
    seen_once = np.sum(counts == 1)
    seen_twice = np.sum(counts == 2)
    # Good and Turing's estimate: where hardly any value repeats, each is far rarer than it seems.
    singleton_count = min((2 * seen_twice + 1) / max(seen_once, 1), 1)
    chances = np.where(counts == 1, singleton_count, counts) / len(values)
    if counts.max() > 1:
        chances[counts.argmax()] = 1
    return np.log(chances)[codes]


def _have_one_label(row_codes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether equal rows almost always agree in their labels.

    Where columns describe a shop or a region, its rows agree in rare values too, but are separate
    cases.
    """
    rows = pd.DataFrame({"row": row_codes, "label": labels})
    first_label = rows.groupby("row")["label"].transform("first")
    is_repeat = rows["row"].duplicated()
    conflicts = (rows["label"] != first_label).sum()
    shares = rows["label"].value_counts(normalize=True)
    # A repeat with a random label would differ from the first by 1 minus that label's share.
    expected_conflicts = (1 - first_label[is_repeat].map(shares)).sum()
    return bool(conflicts <= _MAX_CONFLICT_SHARE * expected_conflicts)
