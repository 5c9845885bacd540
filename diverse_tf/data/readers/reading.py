"""Define what the table readers share: their settings, size limits and DuckDB connection."""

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
_VECTOR_ROWS = 2048  # DuckDB fetches rows in multiples of this


@dataclass(frozen=True)
class Reading:
    """These settings say how to read a table, where its file cannot say so itself.

    If `header` is None, the first row is the header unless it looks like data.
    """

    decimal: str = "."
    skip_rows: int | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    header: bool | None = None


def check_cells(path: Path, rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DiverseError(
            f"{path} is past the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
            "Use a sample of its rows, or arrays."
        )


@contextmanager
def database(path: Path, form: str) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """Yield a DuckDB connection and a temporary path for a copy of the file.

    The copy is needed because DuckDB reads a file name as a pattern or a URL. Errors of DuckDB and
    of the file system become a `DiverseError` that names `path`.
    """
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
    """Yield the result of the connection's last query in chunks of about `rows` rows."""
    while len(frame := connection.fetch_df_chunk(rows // _VECTOR_ROWS + 1)):
        yield frame
