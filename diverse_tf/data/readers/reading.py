"""What a table's file cannot tell for itself, how large it may be, and DuckDB, which reads it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd

from diverse_tf.errors import DiverseError, brief

MAX_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2**26
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000
_VECTOR_ROWS = 2048  # DuckDB fetches by these


@dataclass(frozen=True)
class Reading:
    """`header` is None if the first row is the header unless it looks like data."""

    decimal: str = "."
    skip_rows: int | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    header: bool | None = None


def check_cells(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DiverseError(
            f"{path} is past the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
            "Use a sample of its rows, or arrays."
        )


@contextmanager
def database(path: Path, form: str) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """With a place for a copy of the file, since DuckDB reads a name as a pattern or an address."""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        copy = Path(folder, "table")
        try:
            yield connection, copy
        except OSError as error:
            raise DiverseError(f"Cannot read {path}: {error.strerror or error}.") from error
        except duckdb.Error as error:
            cause = brief(error).replace(str(copy), path.name)
            raise DiverseError(f"{path} cannot be read as {form} ({cause}).") from error


def chunks(connection: duckdb.DuckDBPyConnection, rows: int) -> Iterator[pd.DataFrame]:
    """The result of its last query, in parts of about so many rows."""
    while len(frame := connection.fetch_df_chunk(rows // _VECTOR_ROWS + 1)):
        yield frame
