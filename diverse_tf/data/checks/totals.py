"""Detect a spreadsheet's row of totals or means, which would otherwise count as a case."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from diverse_tf.data.tables import Table, as_texts, parse_numbers
from diverse_tf.errors import DiverseError

_TOTAL_WORD = re.compile(
    r"(?i)((grand|sub)\W?)?(totals?|sum|mean|average|avg|gesamt\w*|summe|totale|totaal)\W*"
)
_LAST_ROWS = 3
_MIN_ROWS = 10
_RELATIVE_TOLERANCE = 1e-3


class _Relation(NamedTuple):
    """Record how a number relates to the sum of the others in its column.

    Below subtotals, a total is half of that sum.
    """

    is_sum: bool
    is_half_or_mean: bool
    is_larger: bool


def check_for_totals(table: Table, is_whole: bool = True) -> None:
    """Refuse a table whose first row, or one of whose last rows, is a total or a mean.

    The numbers must bear it out, since a case may be named "Total" too. In a later part of a file
    (not `is_whole`), a total is at least that of the part.
    """
    count = len(table)
    if count <= 2:
        return
    for row in sorted({0, *range(max(count - _LAST_ROWS, 0), count)}):
        word = _heading(table, row)
        # The first row is compared with the rows below it, and a last row with those above it.
        other_rows = slice(row) if row else slice(1, None)
        if word:
            is_total = any(
                relation.is_sum or relation.is_half_or_mean or (relation.is_larger and not is_whole)
                for relation in _relations(table, row, other_rows)
            )
        else:
            # Without a heading, it takes two numbers or more, each the sum of its column.
            are_sums = (relation.is_sum for relation in _relations(table, row, other_rows))
            # Each `next` takes one number off the iterator, and `all` checks the rest.
            is_total = count >= _MIN_ROWS and next(are_sums, False) and next(are_sums, False)
            is_total = is_total and all(are_sums)
        if is_total:
            heading = f", {word!r}," if word else ""
            raise DiverseError(
                f"{table.source}: row {table.cells.index[row]}{heading} is a "
                "total or a mean of the other rows, and no case. Remove it."
            )


def _heading(table: Table, row: int) -> str | None:
    """Return a word such as "Total" that heads the row, if there is one.

    It must occur only once in its column, or be the row's label in a DataFrame's index.
    """
    for name, cell in table.cells.iloc[row].items():
        is_word = isinstance(cell, str) and _TOTAL_WORD.fullmatch(cell.strip())
        if is_word and (table.cells[name] == cell).sum() == 1:
            return cell.strip()
    label = table.cells.index[row]
    return label if isinstance(label, str) and _TOTAL_WORD.fullmatch(label) else None


def _relations(table: Table, row: int, other_rows: slice) -> Iterator[_Relation]:
    """Yield how each nonzero number in the row relates to the other rows of its column."""
    numbers = parse_numbers(as_texts(table.cells.iloc[row]), table.decimal).to_numpy()
    for column in np.flatnonzero(np.isfinite(numbers) & (numbers != 0)).tolist():
        number = numbers[column]
        others = parse_numbers(table.cells.iloc[other_rows, column], table.decimal)
        # With a single nonzero value above or below, a mere repeat of it would pass for a sum.
        total = others.sum() if (others != 0).sum() > 1 else np.nan
        mean = total / max(others.count(), 1)
        is_sum, *are_near = np.isclose([total, total / 2, mean], number, _RELATIVE_TOLERANCE, 0)
        is_rounded = any(np.round(mean, digits) == number for digits in (1, 2, 3))
        yield _Relation(is_sum, any(are_near) or is_rounded, abs(number) > abs(total))
