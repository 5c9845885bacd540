"""Cut a group column that holds a number, such as an age, into ranges."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.tables import key_of, parse_numbers
from diverse_tf.errors import (
    DiverseError,
    caveat,
    check_choice,
    check_integer,
    check_number,
    listing,
)

MISSING = "(missing)"

_MOST_UNBINNED = 20
_USUAL_BINS = 4
_MOST_BINS = 100
_LEAST_NUMBERS = 0.9


def chosen_edges(groups: Mapping[str, list[str]], bins: Any, decimal: str) -> dict[str, Any]:
    """Return the edges at which to cut each group column that is reported in ranges.

    `bins` is the user's option: by column, the edges, a count of bins, or None for no cut. A column
    that it omits is cut at its quartiles if it looks like a quantity. `decimal` is the decimal
    mark. A few cells that are no numbers get a caveat, and more are refused.
    """
    if bins is None:
        bins = {}
    if not isinstance(bins, Mapping):
        raise DiverseError(f"bins must be a mapping such as {{'age': [25, 45]}}, not {bins!r}.")
    columns = {key_of(name): name for name in groups}
    bins_by_column = {
        columns[check_choice("group", key_of(str(name)), columns)]: column_bins
        for name, column_bins in bins.items()
    }
    edges = {}
    for name, values in groups.items():
        texts = pd.Series([value for value in values if value != MISSING], dtype=object)
        numbers = parse_numbers(texts, decimal).to_numpy()
        default_bins = _USUAL_BINS if _is_a_quantity(texts, numbers) else None
        column_bins = bins_by_column.get(name, default_bins)
        if column_bins is None:
            continue
        non_numbers = listing(texts[~np.isfinite(numbers)].str[:40].unique(), 4)
        if not _are_mostly_numbers(numbers):
            raise DiverseError(f"Group {name!r} holds {non_numbers}, but bins need numbers.")
        if not np.isfinite(numbers).all():
            caveat(
                "merged_groups",
                f"In {name!r}, what is no number counts as {MISSING}: {non_numbers}.",
            )
        edges[name] = _edges(name, column_bins, numbers[np.isfinite(numbers)])
    return edges


def binned(values: Sequence[str], edges: Sequence[float]) -> pd.Categorical:
    """Return the range of each value, as ordered categories. A non-number counts as missing."""
    texts = [f"{edge:.10g}" for edge in edges]
    between = [f"{low} to under {high}" for low, high in pairwise(texts)]
    names = [f"under {texts[0]}", *between, f"{texts[-1]} or more", MISSING]
    # The decimal mark is the one under which `chosen_edges` found nearly all to be numbers.
    numbers = max((parse_numbers(pd.Series(values), mark) for mark in ".,"), key=pd.Series.count)
    codes = np.where(np.isfinite(numbers), np.searchsorted(edges, numbers, "right"), len(names) - 1)
    return pd.Categorical.from_codes(codes, pd.Index(names), ordered=True)


def _are_mostly_numbers(numbers: np.ndarray) -> bool:
    return bool(len(numbers) and np.isfinite(numbers).mean() >= _LEAST_NUMBERS)


def _is_a_quantity(texts: pd.Series, numbers: np.ndarray) -> bool:
    """Return whether a column has many different numbers that do not look like codes.

    Codes are padded with zeros, or count up from 0 or 1.
    """
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) <= _MOST_UNBINNED or not _are_mostly_numbers(numbers):
        return False
    counts_up = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    return not counts_up and not texts.str.match(r"0\d").any()


def _edges(name: str, bins: Any, numbers: np.ndarray) -> list[float]:
    """Return sorted edges, from a count of bins (cut at quantiles) or from the user's edges.

    `numbers` are the values of the group column `name`. Equal quantiles give fewer bins.
    """
    if isinstance(bins, Integral):
        count = check_integer(f"The number of bins for {name!r}", bins, 2, _MOST_BINS)
        cuts = np.quantile(numbers, np.arange(1, count) / count, method="higher")
        # Where most rows have the least value, the next one starts the second bin.
        above = numbers[numbers > numbers.min()]
        return np.unique(np.maximum(cuts, above.min() if len(above) else cuts)).tolist()
    if isinstance(bins, str) or not 0 < np.size(bins) < _MOST_BINS or np.ndim(bins) != 1:
        raise DiverseError(
            f"The bins of {name!r} must be a count, or up to {_MOST_BINS - 1} edges, not {bins!r}."
        )
    return sorted({check_number(f"An edge of {name!r}", edge, -np.inf) for edge in bins})
