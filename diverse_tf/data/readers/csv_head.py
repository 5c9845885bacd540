"""What the first lines of a CSV file say of it. DuckDB's own sniffer takes the comma for the
delimiter below a title or among decimal commas, and drops the lines that then do not fit."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.tables import is_number
from diverse_tf.errors import caveat

SAMPLE_LINES = 60
_MOST_TITLES = 3
# Of two that fit equally well, the comma loses: it may be the decimal mark.
_DELIMITERS = "\t;|,"


class Row(NamedTuple):
    last_line: int
    cells: list[str]


def head_of(path: Path, lines: list[str], reading: Reading) -> tuple[str, Row | None]:
    """The delimiter, and the first row of the table unless there is none."""

    def split(delimiter: str) -> list[Row]:
        is_padded = any(re.search(f'{re.escape(delimiter)} +"', line) for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded)
        return [Row(reader.line_num, cells) for cells in reader if "".join(cells).strip()]

    def agreeing(delimiter: str) -> float:
        widths = Counter(len(row.cells) for row in split(delimiter))
        return max((n / widths.total() for width, n in widths.items() if width > 1), default=0)

    if not agreeing(delimiter := max(_DELIMITERS, key=agreeing)):
        delimiter = " " if lines and '" "' in lines[0] else ","  # R's own is the space
    if not (rows := split(delimiter)):
        return delimiter, None
    first, *below = rows[_titles(path, rows) if reading.skip_rows is None else 0 :]
    # With commas and no quotes, a row that is one cell too long may hold a decimal comma.
    may_be_from_r = reading.header is not False and (delimiter != "," or lines[0][:1] == '"')
    if may_be_from_r and _have_row_names(first.cells, below):
        first.cells.insert(0, "")
    while reading.header is not False and not first.cells[-1].strip():
        first.cells.pop()  # after a delimiter at the end of the line
    return delimiter, first


def _titles(path: Path, rows: list[Row]) -> int:
    """How many rows stand above the header. Anything that may be a table itself is kept."""
    widths = [len(row.cells) for row in rows]
    usual = Counter(width for width in widths if width > 1).most_common(1)
    if not usual:
        return 0
    first = next(index for index, width in enumerate(widths) if width > 1)
    full = next(index for index, width in enumerate(widths) if width >= usual[0][0])
    has_numbers = [any(map(is_number, row.cells)) for row in rows[full:]]
    split = [width for width in widths[first:full] if width > 1]
    if has_numbers[0] or not any(has_numbers) or (len(split) > 1 and max(split) > 2):
        full, split = first, []
    if len(split) > 1 or full > _MOST_TITLES:
        caveat(
            "skipped_lines",
            f"{path}: line {rows[full].last_line} is taken as the header, and the lines above "
            "it are not read. To say so yourself, pass --skip-rows.",
        )
    return full


def _have_row_names(header: list[str], below: list[Row]) -> bool:
    """R writes them in a first column that the header leaves out."""
    firsts = [row.cells[0].strip() for row in below]
    are_names = len(set(firsts)) == len(firsts) and all(
        n.isdigit() or not is_number(n) for n in firsts
    )
    are_longer = all(len(row.cells) == len(header) + 1 for row in below)
    return are_names and are_longer and any(row.cells[-1].strip() for row in below)
