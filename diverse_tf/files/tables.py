"""Users' tables. DuckDB finds the dialect; every cell stays text until its column is known."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError, brief, check_choice, listing
from diverse_tf.files.atomic import writing

MAX_BYTES = 2**30

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True, eq=False)
class TextTable:
    """Stripped cells, "" where empty, under the header's names. Rows count from 1 below it."""

    path: Path
    cells: pd.DataFrame

    def find(self, name: str) -> str:
        """The column of that name, whatever its letter case and spacing."""
        columns = {_key(column): column for column in self.cells}
        if name in self.cells:
            return name
        return columns.get(_key(name)) or check_choice(
            f"column of {self.path}", name, [*self.cells]
        )

    def numbers(self, columns: list[str], decimal: str) -> pd.DataFrame:
        cells = self.cells[columns]
        values = cells.apply(lambda column: parse_numbers(column, decimal)).astype(float)
        if (bad := ~np.isfinite(values.to_numpy())).any():
            row, column = np.argwhere(bad)[0]
            text, other = cells.iat[row, column], "." if decimal == "," else ","
            cause = f"holds {text[:40]!r}, not a finite number" if text else "is empty"
            if np.isfinite(parse_numbers(pd.Series([text]), other)[0]):
                cause += f". If {other!r} is the decimal mark, pass --decimal {other}"
            raise DiverseError(f"{self.path}: row {row + 1}, column {columns[column]!r} {cause}.")
        return values


def parse_numbers(column: pd.Series, decimal: str) -> pd.Series:
    """NaN for what is not a number, such as one with the other decimal mark."""
    marks = str.maketrans(",.−", ".,-") if decimal == "," else str.maketrans("−", "-")
    return pd.to_numeric(column.str.translate(marks), errors="coerce")


def read_table(path: Path, skip_rows: int | None = None, encoding: str = "utf-8") -> TextTable:
    if not path.is_file():
        raise DiverseError(f"There is no table at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise DiverseError(f"{path} is past the limit of {MAX_BYTES // 2**30} GiB for a table.")
    with tempfile.TemporaryDirectory() as folder:
        raw = _parsed(path, _plain_copy(path, encoding, Path(folder, "table.csv")), skip_rows)
    cells = raw.astype("string").fillna("").apply(lambda column: column.str.strip())
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if len(cells) < 2:
        raise DiverseError(f"{path} needs a header and a row or more below it.")
    names = _checked_header(path, cells.iloc[0].tolist())
    return TextTable(path, cells.iloc[1:].set_axis(names, axis=1).reset_index(drop=True))


def write_table(path: Path, table: pd.DataFrame) -> None:
    """As CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.rename(columns=_as_text)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, safe.iloc[:, position].map(_as_text))
    with writing(path) as partial:
        safe.to_csv(partial, index=False)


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
    except OSError as error:
        raise DiverseError(f"Cannot read {path}: {error.strerror}.") from error
    return copy


def _parsed(path: Path, copy: Path, skip_rows: int | None) -> pd.DataFrame:
    options: dict[str, Any] = {"header": False, "all_varchar": True, "comment": ""}
    options |= {} if skip_rows is None else {"skiprows": skip_rows}
    try:
        with duckdb.connect() as connection:
            return connection.read_csv(str(copy), **options).df()
    except duckdb.Error as error:
        cause = brief(error).replace(str(copy), path.name)
        raise DiverseError(
            f"{path} cannot be read as a table ({cause}). Give each row the same number of cells."
        ) from error


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _key(name: str) -> str:
    return " ".join(name.casefold().split())


def _checked_header(path: Path, names: list[str]) -> list[str]:
    """Only the first column may lack a name, as pandas and R save an index."""
    if "" in names[1:]:
        raise DiverseError(
            f"{path}: column {names.index('', 1) + 1} has no name in the header, which reads "
            f"{listing(names)}. Name it; or, if that line is a title, pass --skip-rows."
        )
    first: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if (other := first.setdefault(name, position)) != position:
            raise DiverseError(f"{path}: columns {other} and {position} are both named {name!r}.")
    return names
