"""A spreadsheet's line of totals or means, which would count as a case."""

import re
from collections.abc import Iterator

import numpy as np

from diverse_tf.data.tables import Table, as_texts, parse_numbers
from diverse_tf.errors import DiverseError

_WORD = re.compile(
    r"(?i)((grand|sub)\W?)?(totals?|sum|mean|average|avg|gesamt\w*|summe|totale|totaal)\W*"
)
_LAST_ROWS = 3
_LEAST_ROWS = 10
_ROUNDING = 1e-3


def check_for_totals(table: Table, is_whole: bool = True) -> None:
    """Its numbers must bear it out, since a case may be named "Total" too. In a later part of a
    file, a total is at least that of the part."""
    count = len(table)
    for row in sorted({0, *range(max(count - _LAST_ROWS, 0), count)}) if count > 2 else ():
        word, rest = _heading(table, row), slice(row) if row else slice(1, None)
        if word:
            found = any(own[: 3 if is_whole else 4].any() for own in _relations(table, row, rest))
        else:
            are_sums = (own[0] for own in _relations(table, row, rest))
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


def _relations(table: Table, row: int, rest: slice) -> Iterator[np.ndarray]:
    """For each number in the row: whether it is the sum of the `rest`, half that as below
    subtotals, their mean, or more than their sum."""
    numbers = parse_numbers(as_texts(table.cells.iloc[row]), table.decimal).to_numpy()
    for at in np.flatnonzero(np.isfinite(numbers) & (numbers != 0)).tolist():
        others = parse_numbers(table.cells.iloc[rest, at], table.decimal)
        total = others.sum() if (others != 0).sum() > 1 else np.nan
        found = np.array([total, total / 2, total / max(others.count(), 1)])
        # A mean is often shown with few digits.
        is_rounded = any(np.round(found[2], digits) == numbers[at] for digits in (1, 2, 3))
        is_near = np.isclose(found, numbers[at], _ROUNDING, 0) | [False, False, is_rounded]
        yield np.append(is_near, abs(numbers[at]) > abs(total))
