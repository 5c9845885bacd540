"""The rows of a CSV file, header first. A line that does not fit is named, never dropped."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.readers.plain_lines import PlainLines, Typing
from diverse_tf.data.readers.reading import Reading, check_cells
from diverse_tf.data.tables import is_number
from diverse_tf.errors import DiverseError, brief, caveat

_SAMPLE_LINES = 60
_MOST_TITLES = 3
_LONGEST_CELL = 2**24
# Of two that fit equally well, the comma loses: it may be the decimal mark.
_DELIMITERS = "\t;|,"


class _Row(NamedTuple):
    line: int
    cells: list[str]


def csv_frames(
    path: Path, reading: Reading, part_cells: int, typing: Typing, *, zipped: bool
) -> Iterator[np.ndarray | pd.DataFrame]:
    """Runs of rows, all as wide as the header: arrays of text, or what `PlainLines` makes."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    try:
        with (gzip.open if zipped else open)(
            path, "rt", encoding=reading.encoding, newline=""
        ) as file:
            skipped = reading.skip_rows or 0
            lines = islice(file, skipped, None)
            first = [line.removeprefix("\ufeff") for line in islice(lines, _SAMPLE_LINES)]
            source = _Source(path, chain(first, lines), dialect := _dialect(first), skipped)
            # With commas and no quotes, a row that is one cell too long may hold a decimal comma.
            may_be_from_r = dialect["delimiter"] != "," or "".join(first[:1]).startswith('"')
            yield from _frames(source, reading, may_be_from_r, part_cells, typing)
    except (UnicodeError, LookupError) as error:
        raise DiverseError(
            f"{path} is not {reading.encoding} text ({brief(error)}). Save it as CSV in UTF-8, or "
            "name its encoding, such as --encoding cp1252 or utf-16."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise DiverseError(f"Cannot read {path}: {brief(error)}.") from error


def _dialect(lines: list[str]) -> dict[str, Any]:
    """The delimiter that splits the largest share of the rows into one number of cells."""

    def agreeing(delimiter: str) -> float:
        widths = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter) if cells)
        return max(
            (rows / widths.total() for width, rows in widths.items() if width > 1), default=0
        )

    delimiter = max(_DELIMITERS, key=agreeing)
    if not agreeing(delimiter):
        delimiter = " " if lines and '" "' in lines[0] else ","  # R's own is the space
    # Spaces belong to the cell, except where they stand between a delimiter and a quote.
    is_padded = any(re.search(f'{re.escape(delimiter)} +"', line) for line in lines)
    return {"delimiter": delimiter, "skipinitialspace": is_padded}


@dataclass
class _Source:
    """`done` counts the lines that have been dealt with."""

    path: Path
    lines: Iterator[str]
    dialect: dict[str, Any]
    done: int

    def take(self, count: int) -> list[str]:
        return list(islice(self.lines, count))

    def rows(self, taken: list[str]) -> Iterator[_Row]:
        """Those that start in these lines. A cell in quotes may go on past them."""
        before = self.done
        reader = csv.reader(chain(taken, self.lines), strict=True, **self.dialect)
        try:
            while reader.line_num < len(taken):
                row = _Row(self.done + 1, next(reader))
                self.done = before + reader.line_num
                if "".join(row.cells).strip():
                    yield row
        except csv.Error as error:
            raise DiverseError(
                f"{self.path}: the row that starts on line {self.done + 1} cannot be read "
                f"({error}). Check its quotes."
            ) from error


def _frames(
    source: _Source, reading: Reading, may_be_from_r: bool, part_cells: int, typing: Typing
) -> Iterator[np.ndarray | pd.DataFrame]:
    path, sample = source.path, list[_Row]()
    while taken := source.take(_SAMPLE_LINES - len(sample)):
        sample += source.rows(taken)
    if reading.skip_rows is None:
        sample = sample[_titles(path, sample) :]
    if not sample:
        return
    header, *below = sample
    names, has_header = header.cells, reading.header is not False
    if has_header and may_be_from_r and _have_row_names(names, below):
        names = ["", *names]
    check_cells(path, 0, len(names))
    fitted, count = partial(_fitted, path, header, names, has_header), part_cells // len(names) + 1
    rows = chain(below, source.rows(source.take(max(count - len(below), 0))))
    yield np.array([names, *fitted(rows)], object)
    plain = PlainLines(source.dialect, reading.decimal, names, typing)
    while taken := source.take(count):
        if (typed := plain.parsed(taken)) is not None:
            source.done += len(taken)
            yield typed
        elif cells := list(fitted(source.rows(taken))):
            yield np.array(cells, object)


def _fitted(
    path: Path, header: _Row, names: list[str], has_header: bool, rows: Iterable[_Row]
) -> Iterator[list[str]]:
    width = len(names)
    while has_header and not names[width - 1].strip():
        width -= 1  # after a delimiter at the end of the line
    for line, cells in rows:
        if cells == header.cells and has_header:
            continue  # two exports, one after the other
        if len(cells) == len(names):
            yield cells
            continue
        if len(cells) < width or "".join(cells[len(names) :]).strip():
            count = f"{len(cells)} cells" if len(cells) > 1 else "1 cell"
            raise DiverseError(
                f"{path}: line {line} has {count}, but the header on line {header.line} has "
                f"{width}. Give each row the same number, with quotes around a cell that holds "
                "the delimiter. If the header is further down, pass --skip-rows."
            )
        yield (cells + [""] * len(names))[: len(names)]


def _titles(path: Path, rows: list[_Row]) -> int:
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
            f"{path}: line {rows[full].line} is taken as the header, and the lines above it are "
            "not read. To say so yourself, pass --skip-rows.",
        )
    return full


def _have_row_names(header: list[str], below: list[_Row]) -> bool:
    """R writes them in a first column that the header leaves out."""
    firsts = [row.cells[0].strip() for row in below]
    are_names = len(set(firsts)) == len(firsts) and all(
        n.isdigit() or not is_number(n) for n in firsts
    )
    are_longer = all(len(row.cells) == len(header) + 1 for row in below)
    return are_names and are_longer and any(row.cells[-1].strip() for row in below)
