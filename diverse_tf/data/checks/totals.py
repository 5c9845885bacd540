"""A spreadsheet's line of totals or means, which would count as a case."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from diverse_tf.data.tables import Table, as_texts, parse_numbers
from diverse_tf.errors import DiverseError

_WORD = re.compile(
    r"(?i)((grand|sub)\W?)?(totals?|sum|mean|average|avg|gesamt\w*|summe|totale|totaal)\W*"
)
_LAST_ROWS = 3
_LEAST_ROWS = 10
_ROUNDING = 1e-3


class _Relation(NamedTuple):
    """Of a number to the sum of the others in its column. Below subtotals, a total is half that."""

    is_sum: bool
    is_half_or_mean: bool
    is_larger: bool


def check_for_totals(table: Table, is_whole: bool = True) -> None:
    """Its numbers must bear it out, since a case may be named "Total" too. In a later part of a
    file, a total is at least that of the part."""
    count = len(table)
    for row in sorted({0, *range(max(count - _LAST_ROWS, 0), count)}) if count > 2 else ():
        word, rest = _heading(table, row), slice(row) if row else slice(1, None)
        if word:
            found = any(
                own.is_sum or own.is_half_or_mean or (own.is_larger and not is_whole)
                for own in _relations(table, row, rest)
            )
        else:
            are_sums = (own.is_sum for own in _relations(table, row, rest))
            found = count >= _LEAST_ROWS and next(are_sums, False) and next(are_sums, False)
            found = found and all(are_sums)
        if found:
            raise DiverseError(
                f"{table.source}: row {table.cells.index[row]}{f', {word!r},' * bool(word)} is a "
                "total or a mean of the other rows, and no case. Remove it."
            )


def _heading(table: Table, row: int) -> str | None:
    """A word such as "Total" that is alone in its column, or is in a DataFrame's index."""
    for name, cell in table.cells.iloc[row].items():
        is_word = isinstance(cell, str) and _WORD.fullmatch(cell.strip())
        if is_word and (table.cells[name] == cell).sum() == 1:
            return cell.strip()
    label = table.cells.index[row]
    return label if isinstance(label, str) and _WORD.fullmatch(label) else None


def _relations(table: Table, row: int, rest: slice) -> Iterator[_Relation]:
    """For each number in the row."""
    numbers = parse_numbers(as_texts(table.cells.iloc[row]), table.decimal).to_numpy()
    for at in np.flatnonzero(np.isfinite(numbers) & (numbers != 0)).tolist():
        own, others = numbers[at], parse_numbers(table.cells.iloc[rest, at], table.decimal)
        total = others.sum() if (others != 0).sum() > 1 else np.nan
        mean = total / max(others.count(), 1)
        is_sum, *are_near = np.isclose([total, total / 2, mean], own, _ROUNDING, 0)
        is_rounded = any(np.round(mean, digits) == own for digits in (1, 2, 3))
        yield _Relation(is_sum, any(are_near) or is_rounded, abs(own) > abs(total))
