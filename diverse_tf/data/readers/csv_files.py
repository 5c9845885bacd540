"""The rows of a CSV file, by DuckDB. A line that does not fit is named, never dropped."""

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

# By position, `float` or `str` for each column that has a name. The reader fills it in once it has
# seen the first rows; while it is empty, all cells are text.
Typing = dict[int, type]

_LONGEST_LINE = 2**24
_SAMPLE_CELLS = 10_000


def csv_frames(
    path: Path, reading: Reading, part_cells: int, typing: Typing, *, zipped: bool
) -> Iterator[np.ndarray | pd.DataFrame]:
    """Runs of rows, the header first: arrays of text, or frames in which numbers are numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    with database(path, "CSV") as (connection, body):
        delimiter, first = _copy_the_body(path, reading, zipped, body)
        if first is None:
            return
        check_cells(path, 0, width := len(first.cells))
        names, header = (
            [f"c{at}" for at in range(width)],
            [] if reading.header is False else first.cells,
        )
        rows = f"""FROM read_csv(?, delim = ?, columns = ?, auto_detect = false, header = false,
            quote = '"', escape = '"', nullstr = '', store_rejects = true,
            max_line_size = {_LONGEST_LINE}, buffer_size = {2 * _LONGEST_LINE})
            SELECT coalesce(COLUMNS(*), '')"""
        given: list[Any] = [str(body), delimiter, dict.fromkeys(names, "VARCHAR")]
        others = f"FROM ({rows}) WHERE ({', '.join(names)}, 0) != ({'?, ' * width}0)"
        if header and not _may_be_a_row(connection, others, [*given, *header], header):
            rows, given = others, [*given, *header]  # two exports, one after the other
        count = part_cells // width + 1
        opening = connection.execute(f"{rows} LIMIT {count}", given).fetch_df().to_numpy(object)
        _refuse_rejects(connection, path, reading, delimiter, first, body)
        yield np.vstack([np.array([first.cells], object), opening])
        if len(opening) == count:
            read = _with_numbers(names, typing, reading.decimal)
            connection.execute(f"FROM ({rows} OFFSET {count}) SELECT {read}", given)
            for frame in chunks(connection, count):
                yield _as_typed(frame.set_axis(range(frame.shape[1]), axis=1), width, typing)
            _refuse_rejects(connection, path, reading, delimiter, first, body)


def _may_be_a_row(connection: Any, others: str, given: list[Any], header: list[str]) -> bool:
    """Return whether the header's cells are values of their columns, as in a table of 0 and 1.

    The query of the `others` gives the rows that differ from the header.
    """
    if header == [*map(str, range(len(header)))]:
        return True
    sample = connection.execute(f"{others} LIMIT {_SAMPLE_CELLS // len(header) + 1}", given)
    return bool((sample.fetch_df().to_numpy(object) == np.array(header, object)).any(axis=0).all())


def _copy_the_body(
    path: Path, reading: Reading, zipped: bool, body: Path
) -> tuple[str, Row | None]:
    """In UTF-8 and with one kind of line end, as DuckDB needs it."""
    try:
        with (gzip.open if zipped else open)(path, "rt", encoding=reading.encoding) as file:
            skipped = reading.skip_rows or 0
            lines = [
                own.removeprefix("\ufeff") for own in islice(file, skipped, skipped + SAMPLE_LINES)
            ]
            delimiter, first = head_of(path, lines, reading)
            with body.open("w", encoding="utf-8", newline="") as copy:
                copy.writelines(lines[first.last_line if first else 0 :])
                shutil.copyfileobj(file, copy)
    except (UnicodeError, LookupError) as error:
        raise DiverseError(
            f"{path} is not {reading.encoding} text ({brief(error)}). Save it as CSV in UTF-8, or "
            "name its encoding, such as --encoding cp1252 or utf-16."
        ) from error
    except (EOFError, zlib.error, csv.Error) as error:
        raise DiverseError(f"Cannot read {path}: {brief(error)}.") from error
    return delimiter, first


def _with_numbers(names: list[str], typing: Typing, decimal: str) -> str:
    """Each column; and then, for a row with a number that is not plain, all its cells as text."""
    other, columns, plain = "," if decimal == "." else ".", list(names), ["true"]
    for at in (at for at, kind in typing.items() if kind is float):
        text = names[at] if decimal == "." else f"translate({names[at]}, '{decimal}{other}', '.x')"
        columns[at] = f"TRY_CAST({text} AS DOUBLE) AS n{at}"
        plain.append(f"abs(n{at}) < {EXACT_UP_TO} AND NOT contains({names[at]}, '_')")
    plain += [f"{name} = ''" for at, name in enumerate(names) if typing and at not in typing]
    return f"{', '.join(columns)}, if({' AND '.join(plain)}, NULL, [{', '.join(names)}])"


def _as_typed(frame: pd.DataFrame, width: int, typing: Typing) -> np.ndarray | pd.DataFrame:
    unusual = frame.pop(width).reset_index(drop=True).dropna()
    if float in typing.values() and not len(unusual):
        return frame[[*typing]]
    cells = frame.apply(as_texts, stripped=False).to_numpy(object, copy=True)
    cells[unusual.index] = np.array([*unusual], object).reshape(-1, width)
    return cells


def _refuse_rejects(
    connection: Any, path: Path, reading: Reading, delimiter: str, first: Row, body: Path
) -> None:
    """DuckDB sets aside the lines that do not fit. Only those that hold nothing may go."""
    found = """FROM reject_errors SELECT line_byte_position, csv_line, error_type::VARCHAR
        WHERE trim(csv_line, ?) != '' ORDER BY 1, error_type = 'UNQUOTED VALUE' DESC LIMIT 1"""
    for start, text, fault in connection.execute(found, [f' \t\n"{delimiter}']).fetchall():
        header = first.last_line + (reading.skip_rows or 0)
        before = np.memmap(body, np.uint8, "r")[: start + len(text) - len(text.lstrip("\n"))]
        line = header + 1 + np.count_nonzero(before == ord("\n"))
        if "COLUMNS" not in fault:
            raise DiverseError(
                f"{path}: the row that starts on line {line} cannot be read ({fault.lower()}). "
                "Check its quotes."
            )
        count = len(next(csv.reader([text.strip("\n")], delimiter=delimiter)))
        raise DiverseError(
            f"{path}: line {line} has {count} cell{'s' * (count > 1)}, but the header on line "
            f"{header} has {len(first.cells)}. Give each row the same number, with quotes around "
            "a cell that holds the delimiter. If the header is further down, pass --skip-rows."
        )
