"""What a table's file cannot tell for itself, and how large it may be."""

from dataclasses import dataclass
from pathlib import Path

from diverse_tf.errors import DiverseError

MAX_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2**26
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000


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
