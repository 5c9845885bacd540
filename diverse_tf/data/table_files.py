"""Reading tables. DuckDB parses CSV and Parquet, and calamine workbooks; cells stay text."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import python_calamine

from diverse_tf.data.tables import Table, as_texts, unique_names
from diverse_tf.errors import DiverseError, brief, caveat, check_choice, listing

MAX_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2**26
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS, *_PARQUET)
_PART_CELLS = 500_000


@dataclass(frozen=True)
class Reading:
    """What a file cannot tell for itself."""

    decimal: str = "."
    skip_rows: int | None = None
    encoding: str = "utf-8"
    sheet: str | None = None


def read_table(path: Path, reading: Reading) -> Table:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise DiverseError(f"{path} is past the limit of {MAX_BYTES // 2**30} GiB for a table.")
    parts = list(table_parts(path, reading, whole=True))
    return replace(parts[0], cells=pd.concat([part.cells for part in parts]))


def table_parts(path: Path, reading: Reading, *, whole: bool = False) -> Iterator[Table]:
    """The table in runs of rows. Unless it is wanted `whole`, it may be of any length."""
    if not path.is_file():
        raise DiverseError(f"There is no table at {path}.")
    suffix = path.suffix.lower()
    decimal = "." if suffix in _PARQUET else reading.decimal
    raw = _sheet(path, reading) if suffix in _WORKBOOKS else _scanned(path, reading, whole)
    header, row = None, 1
    with closing(raw):
        for part in raw:
            cells = part.apply(as_texts)
            cells = cells[(cells != "").any(axis=1)]
            if header is None and len(cells):
                filled = cells.columns[(cells != "").any(axis=0)]
                header, cells = _checked_header(path, cells.iloc[0][filled]), cells.iloc[1:]
            if header is None or not len(cells):
                continue
            if (cells.drop(columns=header.index) != "").any(axis=None):
                raise DiverseError(f"{path} has cells in a column that the header does not name.")
            numbers = pd.RangeIndex(row, row := row + len(cells))
            cells = cells[header.index].set_axis(header.tolist(), axis=1).set_axis(numbers)
            yield Table(str(path), cells, decimal)
    if row == 1:
        raise DiverseError(f"{path} needs a header and a row or more below it.")


def _scanned(path: Path, reading: Reading, whole: bool) -> Any:
    """Frames of raw cells; the first row is the header."""
    is_parquet = path.suffix.lower() in _PARQUET
    with ExitStack() as stack:
        # DuckDB reads a name as a pattern or an address, so it is given a copy.
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
        connection = stack.enter_context(duckdb.connect())
        try:
            if is_parquet:
                rows = connection.read_parquet(str(shutil.copyfile(path, copy)))
            else:
                rows = _csv(connection, _plain_copy(path, reading.encoding, copy), reading)
            _check_size(path, len(rows) if whole else 0, width := len(rows.columns))
            # DuckDB streams to a file, but holds all of a result that is fetched.
            rows.write_csv(str(plain := copy.with_name("plain.csv")), header=is_parquet)
            options: dict[str, Any] = {"header": None, "dtype": str, "na_filter": False}
            if plain.stat().st_size:
                with pd.read_csv(
                    plain, names=range(width), chunksize=_PART_CELLS // width, **options
                ) as parts:
                    yield from parts
        except OSError as error:
            raise DiverseError(f"Cannot read {path}: {error.strerror}.") from error
        except duckdb.Error as error:
            cause = brief(error).replace(str(copy), path.name)
            advice = "Save it again." if is_parquet else "Give each row the same number of cells."
            raise DiverseError(f"{path} cannot be read as a table ({cause}). {advice}") from error


def _csv(connection: Any, copy: Path, reading: Reading) -> Any:
    options: dict[str, Any] = {"header": False, "all_varchar": True, "comment": ""}
    options |= {} if reading.skip_rows is None else {"skiprows": reading.skip_rows}
    # The dialect is found from the first rows, and the first quote may come later.
    return connection.read_csv(str(copy), quotechar='"', escapechar='"', **options)


def _plain_copy(path: Path, encoding: str, copy: Path) -> Path:
    """DuckDB reads few encodings, and gives up on mixed line ends and on lines of spaces."""
    try:
        with path.open(encoding=encoding) as given, copy.open("w", encoding="utf-8") as plain:
            plain.writelines(line if line.strip(" \n") else "\n" for line in given)
    except (UnicodeError, LookupError) as error:
        raise DiverseError(
            f"{path} is not {encoding} text ({brief(error)}). Save it as CSV in UTF-8, or name "
            "its encoding, such as --encoding cp1252 or utf-16."
        ) from error
    return copy


def _sheet(path: Path, reading: Reading) -> Any:
    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        limit = MAX_WORKBOOK_BYTES // 2**20
        raise DiverseError(f"{path} is past the limit of {limit} MiB for a workbook. Use CSV.")
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            name = check_choice("sheet", reading.sheet or names[0], names)
            if len(names) > 1 and not reading.sheet:
                caveat(
                    "first_sheet",
                    f"{path} has the sheets {listing(names)}. The first is read; see --sheet.",
                )
            sheet = book.get_sheet_by_name(name)
            _check_size(path, sheet.total_height, sheet.total_width)
            rows = sheet.to_python(skip_empty_area=False)[reading.skip_rows :]
    except (python_calamine.CalamineError, OSError) as error:
        raise DiverseError(f"{path} cannot be read as a workbook ({brief(error)}).") from error
    if reading.skip_rows is None:  # a title fills one cell
        rows = list(dropwhile(lambda row: sum(cell != "" for cell in row) < 2, rows)) or rows
    cells = pd.DataFrame(rows, dtype=object)
    if reading.decimal == ",":  # it is meant for the numbers that were typed as text
        cells = cells.map(lambda x: str(x).replace(".", ",") if type(x) is float and x % 1 else x)
    yield cells


def _check_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DiverseError(
            f"{path} is past the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
            "Use a sample of its rows, or arrays."
        )


def _checked_header(path: Path, header: pd.Series) -> pd.Series:
    """Only the first column may lack a name, as pandas and R save an index."""
    names = header.tolist()
    if "" in names[1:]:
        raise DiverseError(
            f"{path}: column {names.index('', 1) + 1} has no name in the header, which reads "
            f"{listing(names)}. Name it; or, if that line is a title, pass --skip-rows 1."
        )
    unique_names(str(path), names)
    return header
