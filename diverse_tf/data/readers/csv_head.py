"""Find the delimiter and the header of a CSV file from its first lines.

DuckDB's own sniffer takes the comma for the delimiter below a title or among decimal commas, and
drops the lines that then do not fit.
"""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.tables import is_number
from diverse_tf.errors import caveat

SAMPLE_LINES = 60
_MAX_TITLE_ROWS = 3
# Of two that fit equally well, the comma loses: it may be the decimal mark.
_DELIMITERS = "\t;|,"


class Row(NamedTuple):
    """A row holds its cells and the number of the line on which it ends."""

    last_line: int
    cells: list[str]


def head_of(path: Path, lines: list[str], reading: Reading) -> tuple[str, Row | None]:
    """Return the delimiter and the table's first row, which is None if there are no rows.

    `lines` are the first lines of the file. The delimiter is the one that splits most of them into
    the same number of cells. Titles above the table are skipped, and a header that omits R's column
    of row names gets an empty name for it.
    """

    def split(delimiter: str) -> list[Row]:
        is_padded = any(re.search(f'{re.escape(delimiter)} +"', line) for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded)
        return [Row(reader.line_num, cells) for cells in reader if "".join(cells).strip()]

    def agreement(delimiter: str) -> float:
        """Return the share of rows that have the commonest width above one cell."""
        widths = Counter(len(row.cells) for row in split(delimiter))
        return max(
            (count / widths.total() for width, count in widths.items() if width > 1), default=0
        )

    delimiter = max(_DELIMITERS, key=agreement)
    if not agreement(delimiter):
        delimiter = " " if lines and '" "' in lines[0] else ","  # R's default is the space
    if not (rows := split(delimiter)):
        return delimiter, None
    title_rows = _count_title_rows(path, rows) if reading.skip_rows is None else 0
    first, *below = rows[title_rows:]
    # With commas and no quotes, a row that is one cell too long may hold a decimal comma.
    may_be_from_r = reading.header is not False and (delimiter != "," or lines[0][:1] == '"')
    if may_be_from_r and _have_row_names(first.cells, below):
        first.cells.insert(0, "")
    while reading.header is not False and not first.cells[-1].strip():
        first.cells.pop()  # after a delimiter at the end of the line
    return delimiter, first


def _count_title_rows(path: Path, rows: list[Row]) -> int:
    """Return how many rows stand above the header. Anything that may be a table itself is kept.

    The header is the first row of the table's usual width, if it has no numbers, some later row
    does, and the rows above look like no table. Otherwise it is the first row of several cells.
    Skipping more than a short title records a caveat.
    """
    widths = [len(row.cells) for row in rows]
    commonest = Counter(width for width in widths if width > 1).most_common(1)
    if not commonest:
        return 0
    first_wide_row = next(index for index, width in enumerate(widths) if width > 1)
    header_row = next(index for index, width in enumerate(widths) if width >= commonest[0][0])
    has_numbers = [any(map(is_number, row.cells)) for row in rows[header_row:]]
    title_widths = [width for width in widths[first_wide_row:header_row] if width > 1]
    if has_numbers[0] or not any(has_numbers) or (len(title_widths) > 1 and max(title_widths) > 2):
        header_row = first_wide_row
        title_widths = []
    if len(title_widths) > 1 or header_row > _MAX_TITLE_ROWS:
        caveat(
            "skipped_lines",
            f"{path}: line {rows[header_row].last_line} is taken as the header, and the lines "
            "above it are not read. To say so yourself, pass --skip-rows.",
        )
    return header_row


def _have_row_names(header: list[str], below: list[Row]) -> bool:
    """Return whether the rows start with R's row names, a column that the header leaves out."""
    first_cells = [row.cells[0].strip() for row in below]
    are_names = len(set(first_cells)) == len(first_cells) and all(
        cell.isdigit() or not is_number(cell) for cell in first_cells
    )
    are_longer = all(len(row.cells) == len(header) + 1 for row in below)
    return are_names and are_longer and any(row.cells[-1].strip() for row in below)
