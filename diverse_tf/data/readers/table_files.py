"""Read a table from a CSV file, a workbook or a Parquet file."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.readers import reading as limits
from diverse_tf.data.readers.csv_files import Typing, csv_frames
from diverse_tf.data.readers.parquet import parquet_parts
from diverse_tf.data.readers.reading import Reading, check_cells
from diverse_tf.data.readers.workbooks import sheet_cells
from diverse_tf.data.tables import Table, as_texts, is_number, unique_names
from diverse_tf.errors import DiverseError, listing

_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".gz": "gzip",
}
# Files get renamed, so their first bytes count for more.
_BY_SIGNATURE = {
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"\x1f\x8b\x08": "gzip",
}
TABLE_SUFFIXES = tuple(_BY_SUFFIX)

_PART_CELLS = 500_000
_MIN_SERIES_LENGTH = 5

Frames = Generator[np.ndarray | pd.DataFrame, None, None]  # chunks of rows, as they were written
Part = tuple[pd.DataFrame, pd.DataFrame | None]  # a `Table`'s cells, and those unstripped

_strip = np.frompyfunc(str.strip, 1, 1)


class TableFile(NamedTuple):
    """A table file names a table that is still on disk, and how to read it."""

    path: Path
    reading: Reading


def read_table(path: Path, reading: Reading) -> Table:
    """Read a whole table into memory, or refuse one that is past the size limits."""
    if path.is_file() and path.stat().st_size > limits.MAX_BYTES:
        limit = limits.MAX_BYTES // 2**30
        raise DiverseError(f"{path} is past the limit of {limit} GiB for a table.")
    parts = list(table_parts(path, reading, whole=True))
    table = replace(parts[0], cells=pd.concat([part.cells for part in parts]))
    if all(part.unstripped is None for part in parts):
        return table
    return replace(table, unstripped=pd.concat([part.as_written().cells for part in parts]))


def table_parts(
    path: Path,
    reading: Reading,
    numeric: Callable[[Table], Collection[str]] = lambda _: (),
    *,
    whole: bool = False,
) -> Iterator[Table]:
    """Yield the table in chunks of rows. Unless it is wanted `whole`, it may be of any length.

    `numeric` is called with the first chunk, and names the columns that will be read only as
    numbers. Later chunks of a CSV file may then hold those as floats.
    """
    kind = _format(path)
    typing = Typing()
    next_row = 1
    if kind == "parquet":
        yield from parquet_parts(path, _PART_CELLS, whole=whole)
        return
    cleaning = _Cleaning(path, reading)
    with closing(_frames(path, kind, reading, typing)) as frames:
        for frame in frames:
            if (cleaned := cleaning.part(frame, next_row)) is None:
                continue
            cells, unstripped = cleaned
            rows_in_memory = next_row - 1 + len(cells) if whole else 0
            check_cells(path, rows_in_memory, cells.shape[1])
            table = Table(
                str(path), cells, reading.decimal, unstripped=unstripped, repeats=cleaning.repeats
            )
            yield table
            if next_row == 1:
                # The CSV reader holds this same dict, and types its later chunks by it.
                numeric_names = numeric(table)
                typing |= {
                    position: float if name in numeric_names else str
                    for position, name in cleaning.header.items()
                }
            next_row += len(cells)
    if next_row == 1:
        raise DiverseError(f"{path} needs a header and a row or more below it.")


@dataclass
class _Cleaning:
    """Strip the cells of each chunk, drop its blank rows and name its columns.

    `header` has the columns' names by position, from the first row that holds anything.
    """

    path: Path
    reading: Reading
    header: dict[int, str] = field(default_factory=dict)
    repeats: dict[str, str] = field(default_factory=dict)

    def part(self, frame: np.ndarray | pd.DataFrame, row: int) -> Part | None:
        """Return the cleaned chunk with its rows numbered from `row`, or None if all are blank.

        The result is the stripped cells, and the cells as written if those differ. The first chunk
        that holds anything also sets `header`. A cell outside the header's columns is refused.
        """
        if isinstance(frame, pd.DataFrame):
            return self._typed(frame.set_axis(pd.RangeIndex(row, row + len(frame))))
        cells: np.ndarray = np.asarray(_strip(frame))
        filled = cells.astype(bool)
        rows = np.flatnonzero(filled.any(axis=1))
        if not self.header and len(rows):
            columns = np.flatnonzero(filled.any(axis=0)).tolist()
            raw_names = _header(self.path, cells[rows[0], columns].tolist(), self.reading)
            names, self.repeats = unique_names(raw_names)
            self.header = dict(zip(columns, names, strict=True))
            rows = rows if self.reading.header is False else rows[1:]
        if not len(rows):
            return None
        named_columns = np.array([*self.header])
        names = [*self.header.values()]
        has_stray_cell = np.delete(filled[rows], named_columns, axis=1).any(axis=1)
        if has_stray_cell.any():
            raise DiverseError(
                f"{self.path}: row {row + has_stray_cell.argmax()} has a cell in a column that "
                "the header does not name."
            )
        cells = cells[np.ix_(rows, named_columns)]
        unstripped = frame[np.ix_(rows, named_columns)]
        row_numbers = pd.RangeIndex(row, row + len(rows))
        as_frame = partial(pd.DataFrame, index=row_numbers, columns=names, dtype=str)
        return as_frame(cells), None if (cells == unstripped).all() else as_frame(unstripped)

    def _typed(self, frame: pd.DataFrame) -> Part:
        """Name the columns of a chunk whose numbers are already parsed, and strip its text."""
        unstripped = frame.rename(columns=self.header)
        cells = unstripped.copy(deep=False)
        for name, texts in unstripped.select_dtypes(exclude=float).items():
            cells[name] = pd.Series(_strip(texts.to_numpy(object)), unstripped.index, str)
        return cells, None if cells.equals(unstripped) else unstripped


def _format(path: Path) -> str:
    """Return "csv", "gzip", "workbook" or "parquet", by the file's first bytes or its suffix."""
    if not path.is_file():
        raise DiverseError(f"There is no table at {path}.")
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise DiverseError(f"Cannot read {path}: {error.strerror}.") from error
    matches = (kind for signature, kind in _BY_SIGNATURE.items() if start.startswith(signature))
    return next(matches, _BY_SUFFIX.get(path.suffix.lower(), "csv"))


def _frames(path: Path, kind: str, reading: Reading, typing: Typing) -> Frames:
    if kind == "workbook":
        yield sheet_cells(path, reading).apply(as_texts, stripped=False).to_numpy(object)
    else:
        yield from csv_frames(path, reading, _PART_CELLS, typing, zipped=kind == "gzip")


def _header(path: Path, names: list[str], reading: Reading) -> list[str]:
    """Return the column names, or refuse a first row that is no proper header.

    Only the first column may lack a name, since that is how pandas and R save an index.
    """
    if reading.header is False:
        return [*map(str, range(len(names)))]
    if reading.header is None and _looks_like_data(names):
        raise DiverseError(
            f"{path} seems to have no header: its first row is {listing(names)}. Add one, or pass "
            "--no-header to number the columns from 0. If those are their names, pass --header."
        )
    if "" in names[1:]:
        raise DiverseError(
            f"{path}: column {names.index('', 1) + 1} has no name in the header, which reads "
            f"{listing(names)}. Name it; or, if that line is a title, pass --skip-rows 1."
        )
    return names


def _looks_like_data(names: list[str]) -> bool:
    """Return whether the numbers in a first row are data and not column names.

    They are names if they count the columns, or run in order as years and bands do.
    """
    numerals = [name.replace(",", ".").replace("−", "-") for name in names if is_number(name)]
    numbers = np.array(numerals, float)
    are_whole = all(name.isdigit() for name in numerals)
    steps = np.diff(numbers)
    if are_whole and len(numbers) < 2:
        return False
    are_positions = are_whole and len({*numbers}) == len(numbers) and numbers.max() < len(names)
    run_in_order = (steps > 0).all() or (steps < 0).all()
    are_years = are_whole and numbers.min() >= 1000
    return not (
        are_positions or (run_in_order and (are_years or len(numbers) >= _MIN_SERIES_LENGTH))
    )
