"""Read the rows of a CSV file with DuckDB. A malformed line is reported, never dropped."""

import csv
import gzip
import shutil
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.readers.csv_head import SAMPLE_LINES, Row, head_of
from diverse_tf.data.readers.reading import Reading, check_cells, chunks, database
from diverse_tf.data.tables import EXACT_UP_TO, as_texts
from diverse_tf.errors import DiverseError, brief

# The type, `float` or `str`, of each named column by position. The caller fills it in once it has
# seen the first rows; while it is empty, all cells are text.
Typing = dict[int, type]

_LONGEST_LINE = 2**24
_SAMPLE_CELLS = 10_000


def csv_frames(
    path: Path, reading: Reading, part_cells: int, typing: Typing, *, zipped: bool
) -> Iterator[np.ndarray | pd.DataFrame]:
    """Yield the rows in chunks of about `part_cells` cells, the header first.

    The first chunk is an array of text. The caller may then fill in `typing`, and later chunks may
    be DataFrames whose numeric columns are already parsed. A malformed line is refused.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    with database(path, "CSV") as (connection, body):
        delimiter, first_row = _copy_the_body(path, reading, zipped, body)
        if first_row is None:
            return
        width = len(first_row.cells)
        check_cells(path, 0, width)
        names = [f"c{position}" for position in range(width)]
        header = [] if reading.header is False else first_row.cells
        query = f"""FROM read_csv(?, delim = ?, columns = ?, auto_detect = false, header = false,
            quote = '"', escape = '"', nullstr = '', store_rejects = true,
            max_line_size = {_LONGEST_LINE}, buffer_size = {2 * _LONGEST_LINE})
            SELECT coalesce(COLUMNS(*), '')"""
        parameters: list[Any] = [str(body), delimiter, dict.fromkeys(names, "VARCHAR")]
        without_header = f"FROM ({query}) WHERE ({', '.join(names)}, 0) != ({'?, ' * width}0)"
        if header and not _may_be_a_row(connection, without_header, [*parameters, *header], header):
            # The header repeats where one export was appended to another.
            query = without_header
            parameters = [*parameters, *header]
        chunk_rows = part_cells // width + 1
        first_chunk = (
            connection.execute(f"{query} LIMIT {chunk_rows}", parameters)
            .fetch_df()
            .to_numpy(object)
        )
        _refuse_rejects(connection, path, reading, delimiter, first_row, body)
        yield np.vstack([np.array([first_row.cells], object), first_chunk])
        if len(first_chunk) == chunk_rows:
            selection = _with_numbers(names, typing, reading.decimal)
            connection.execute(f"FROM ({query} OFFSET {chunk_rows}) SELECT {selection}", parameters)
            for frame in chunks(connection, chunk_rows):
                yield _as_typed(frame.set_axis(range(frame.shape[1]), axis=1), width, typing)
            _refuse_rejects(connection, path, reading, delimiter, first_row, body)


def _may_be_a_row(
    connection: Any, without_header: str, parameters: list[Any], header: list[str]
) -> bool:
    """Return whether the header's cells are values of their columns, as in a table of 0 and 1.

    The query `without_header` selects the rows that differ from the header.
    """
    if header == [*map(str, range(len(header)))]:
        return True
    sample = connection.execute(
        f"{without_header} LIMIT {_SAMPLE_CELLS // len(header) + 1}", parameters
    )
    return bool((sample.fetch_df().to_numpy(object) == np.array(header, object)).any(axis=0).all())


def _copy_the_body(
    path: Path, reading: Reading, zipped: bool, body: Path
) -> tuple[str, Row | None]:
    """Copy the lines below the first row to `body`, and return the delimiter and that row.

    The copy is in UTF-8 and has one kind of line end, as DuckDB needs.
    """
    try:
        with (gzip.open if zipped else open)(path, "rt", encoding=reading.encoding) as file:
            skipped = reading.skip_rows or 0
            lines = [
                line.removeprefix("\ufeff")
                for line in islice(file, skipped, skipped + SAMPLE_LINES)
            ]
            delimiter, first_row = head_of(path, lines, reading)
            with body.open("w", encoding="utf-8", newline="") as copy:
                copy.writelines(lines[first_row.last_line if first_row else 0 :])
                shutil.copyfileobj(file, copy)
    except (UnicodeError, LookupError) as error:
        raise DiverseError(
            f"{path} is not {reading.encoding} text ({brief(error)}). Save it as CSV in UTF-8, or "
            "name its encoding, such as --encoding cp1252 or utf-16."
        ) from error
    except (EOFError, zlib.error, csv.Error) as error:
        raise DiverseError(f"Cannot read {path}: {brief(error)}.") from error
    return delimiter, first_row


def _with_numbers(names: list[str], typing: Typing, decimal: str) -> str:
    """Return a SELECT list that casts the numeric columns to DOUBLE.

    An extra last column holds all cells of a row as text if the casts cannot be trusted for that
    row, and is NULL otherwise.
    """
    other_mark = "," if decimal == "." else "."
    columns = list(names)
    conditions = ["true"]
    for position in (position for position, kind in typing.items() if kind is float):
        if decimal == ".":
            text = names[position]
        else:
            # The other mark becomes an "x", so that a cell that holds it fails the cast.
            text = f"translate({names[position]}, '{decimal}{other_mark}', '.x')"
        columns[position] = f"TRY_CAST({text} AS DOUBLE) AS n{position}"
        # Trust a cast that gave a number, which a float holds exactly, from a cell without "_".
        conditions.append(
            f"abs(n{position}) < {EXACT_UP_TO} AND NOT contains({names[position]}, '_')"
        )
    # A column that the header does not name must be empty.
    conditions += [
        f"{name} = ''" for position, name in enumerate(names) if typing and position not in typing
    ]
    return f"{', '.join(columns)}, if({' AND '.join(conditions)}, NULL, [{', '.join(names)}])"


def _as_typed(frame: pd.DataFrame, width: int, typing: Typing) -> np.ndarray | pd.DataFrame:
    """Return the typed columns, or all cells as text if none is numeric or a cast is in doubt.

    `frame` comes from the query of `_with_numbers`. After its `width` columns, one more has the
    original cells of each row that is in doubt.
    """
    text_rows = frame.pop(width).reset_index(drop=True).dropna()
    if float in typing.values() and not len(text_rows):
        return frame[[*typing]]
    cells = frame.apply(as_texts, stripped=False).to_numpy(object, copy=True)
    cells[text_rows.index] = np.array([*text_rows], object).reshape(-1, width)
    return cells


def _refuse_rejects(
    connection: Any, path: Path, reading: Reading, delimiter: str, first_row: Row, body: Path
) -> None:
    """Refuse the first malformed line that DuckDB has set aside. Only blank ones may be dropped."""
    query = """FROM reject_errors SELECT line_byte_position, csv_line, error_type::VARCHAR
        WHERE trim(csv_line, ?) != '' ORDER BY 1, error_type = 'UNQUOTED VALUE' DESC LIMIT 1"""
    for start, text, error_type in connection.execute(query, [f' \t\n"{delimiter}']).fetchall():
        # DuckDB read `body`, the copy without the header. Count the line breaks before the bad row,
        # with the blank lines that lead its text, to find its line in the user's file.
        header_line = first_row.last_line + (reading.skip_rows or 0)
        bytes_before = np.memmap(body, np.uint8, "r")[: start + len(text) - len(text.lstrip("\n"))]
        line = header_line + 1 + np.count_nonzero(bytes_before == ord("\n"))
        if "COLUMNS" not in error_type:
            raise DiverseError(
                f"{path}: the row that starts on line {line} cannot be read "
                f"({error_type.lower()}). Check its quotes."
            )
        count = len(next(csv.reader([text.strip("\n")], delimiter=delimiter)))
        plural = "s" if count > 1 else ""
        raise DiverseError(
            f"{path}: line {line} has {count} cell{plural}, but the header on line "
            f"{header_line} has {len(first_row.cells)}. Give each row the same number, with "
            "quotes around a cell that holds the delimiter. If the header is further down, pass "
            "--skip-rows."
        )
