"""Hold users' tables, from a file or a DataFrame, and write tables for them."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import DiverseError, listing

EXACT_UP_TO = 2.0**53  # for whole numbers in a float

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_NUMBER = re.compile(r"\s*[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_TRUTHS = {"false": "0", "true": "1"}


@dataclass(frozen=True, eq=False)
class Table:
    """Holds cells under unique column names.

    Unless it `is_typed`, as a DataFrame and a Parquet file are, the cells are stripped text, ""
    where empty; see `table_parts`.

    The index of `cells` is what messages call a row: for a file, 1 is the first below the header.
    `headers` are a DataFrame's own names for the columns, which a model may have learnt. A file has
    none, but for the columns that a schema has typed.
    `unstripped` are a file's cells as they were written, if any has spaces around it.
    `repeats` has, for each column whose header came earlier too, that earlier column.
    """

    source: str
    cells: pd.DataFrame
    decimal: str = "."
    headers: Mapping[str, Any] | None = None
    unstripped: pd.DataFrame | None = None
    is_typed: bool = False
    repeats: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, source: str) -> "Table":
        """Return a DataFrame as a table, which messages call `source`."""
        names, repeats = unique_names([str(name).strip() for name in frame.columns])
        headers = {
            name: header
            for name, header in zip(names, frame.columns, strict=True)
            if name not in repeats
        }
        cells = frame.set_axis(names, axis=1)
        return cls(source, cells, headers=headers, is_typed=True, repeats=repeats)

    def __len__(self) -> int:
        return len(self.cells)

    def where(self, chosen: Any) -> "Table":
        """Return the rows that a mask or a slice selects."""
        return replace(self, cells=self.cells[chosen])

    def as_written(self) -> "Table":
        """Return the table with the spaces that the file had around its cells."""
        if self.unstripped is None:
            return self
        cells = self.unstripped.loc[self.cells.index, self.cells.columns]
        return replace(self, cells=cells, unstripped=None)

    def only(self, names: Iterable[Any]) -> "Table":
        """Return a table of these columns, in this order."""
        return replace(self, cells=self.cells[[self.find(name) for name in names]])

    def frame(self, names: Iterable[Any]) -> pd.DataFrame:
        """Return these columns as a DataFrame, headed as the user headed them."""
        cells = self.only(names).cells
        headers = self.headers or {}
        return cells.set_axis([headers.get(name, name) for name in cells.columns], axis=1)

    def typed(self, names: list[str], texts: Sequence[str] = ()) -> pd.DataFrame:
        """Return these columns with their types.

        A file's become what `pd.read_csv` makes of them, unless they are among `texts` or have been
        read by a schema.
        """
        if self.is_typed:
            return self.cells[names]
        cells = self.cells[names].reset_index(drop=True)
        if untyped := [name for name in names if name not in (self.headers or ())]:
            # Write the cells out and read them back, so that pandas itself infers their types.
            text = io.StringIO(cells[untyped].to_csv(sep="\t", header=False))
            options = {"decimal": self.decimal, "dtype": dict.fromkeys(texts, str)}
            parsed = pd.read_csv(
                text, sep="\t", names=untyped, index_col=0, low_memory=False, **options
            )
            cells[untyped] = parsed
        return cells

    def get(self, name: Any) -> str | None:
        """Return the column of that name, whatever its letter case and spacing, or else None."""
        name = str(name).strip()
        if name in self.cells:
            return name
        matches = [column for column in self.cells.columns if key_of(column) == key_of(name)]
        if len(matches) > 1:
            raise DiverseError(f"In {self.source}, {name!r} could be any of {listing(matches)}.")
        return matches[0] if matches else None

    def find(self, name: Any) -> str:
        """Return the column of that name as `get` does, but raise an error if there is none."""
        if (column := self.get(name)) is None:
            hint = ""
            if self.cells.shape[1] == 1:
                hint = " Its columns must be separated by commas, semicolons, tabs or bars."
            elif not self.is_typed and any(map(is_number, self.cells.columns)):
                hint = " If its first row is no header, pass --no-header."
            raise DiverseError(
                f"{self.source} has no column {name!r}; it has {listing(self.cells, 30)}.{hint}"
            )
        return column

    def refuse_ambiguous(self, names: Iterable[Any]) -> None:
        """Refuse any of these names that heads several columns which differ.

        The user may have meant either. Columns that repeat both header and cells are harmless.
        """
        requested = {self.get(name) for name in names} if self.repeats else ()
        for later, first in self.repeats.items():
            if (
                first in requested
                and later in self.cells
                and not self.cells[first].equals(self.cells[later])
            ):
                raise DiverseError(
                    f"{self.source}: two columns are named {first!r}, and they differ. Rename one; "
                    f"the later one may also be asked for as {later!r}."
                )

    def texts(self, name: Any) -> pd.Series:
        """Return a column as stripped text, with "" for what is missing."""
        return as_texts(self.cells[self.find(name)])

    def is_numeric(self, name: str) -> bool:
        """Return whether most cells are numbers, so that one typo does not make a column text."""
        return bool(parse_numbers(self.cells[name], self.decimal).notna().mean() > 0.5)

    def numbers(self, names: Iterable[Any]) -> pd.DataFrame:
        """Return these columns as floats. Refuse, by name, a cell that is no finite number."""
        cells = self.only(names).cells
        values = cells.apply(parse_numbers, decimal=self.decimal).astype(float)
        if (is_bad := ~np.isfinite(values.to_numpy())).any():
            row, column = np.argwhere(is_bad)[0]
            text = as_texts(cells.iloc[row : row + 1, column]).iloc[0]
            other_mark = "." if self.decimal == "," else ","
            cause = f"holds {text[:40]!r}, not a finite number" if text else "is empty"
            if np.isfinite(parse_numbers(pd.Series([text]), other_mark).iloc[0]):
                cause += f". If {other_mark!r} is the decimal mark, pass --decimal {other_mark}"
            raise DiverseError(f"{self.cell(row, cells.columns[column])} {cause}.")
        return values

    def exact_numbers(self, names: Iterable[Any]) -> np.ndarray:
        """Return these columns as an array of floats, or of int64 where floats would lose digits.

        That is for whole numbers from 2**53 on, such as long ids, which are parsed again from their
        text. A cell that is no finite number is refused.
        """
        names = list(names)
        values = self.numbers(names).to_numpy()
        if not EXACT_UP_TO <= np.abs(values).max(initial=0) <= 2.0**63 or (values % 1).any():
            return values
        with suppress(ValueError, OverflowError):  # as for 1e17
            return np.column_stack([self.texts(name).map(int).to_numpy(np.int64) for name in names])
        return values

    def raise_for_bad_cell(self, failure: str) -> None:
        """Raise an error that names the cell of a file on which the user's code failed, if any.

        `failure` is the text of that code's exception. If it quotes a string that could not be
        converted to a float, the cell is looked up. Otherwise this returns, and the caller raises
        its own error.
        """
        if self.is_typed:
            return
        if match := re.search("string to float: (?:np.str_\\()?'(.+)'", failure):
            for name in self.cells.columns:
                if (rows := self.cells[name] == match[1]).any():
                    # `numbers` refuses the cell, with its row and column.
                    self.where(rows.to_numpy()).numbers([name])

    def cell(self, position: int, column: str) -> str:
        """Return how a message names a cell: by its source, row and column."""
        return f"{self.source}: row {self.cells.index[position]}, column {column!r}"


def as_table(data: Any, source: str) -> Any:
    """Return a `Table` for a DataFrame of any library, and anything else as it is."""
    data = as_pandas(data)
    return Table.of(data, source) if isinstance(data, pd.DataFrame) else data


def as_pandas(data: Any) -> Any:
    """Convert a frame or a column of polars or Arrow to pandas. Return anything else as it is."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        return pd.DataFrame({column.name: _column(column) for column in wrapped.iter_columns()})
    return _column(wrapped) if isinstance(wrapped, nw.Series) else data


def is_tensor(data: Any) -> bool:
    """Return whether this is a PyTorch tensor."""
    return hasattr(type(data), "requires_grad_") and hasattr(type(data), "numpy")


def without_tensors(nest: Any) -> Any:
    """Return `nest` with an array in place of each PyTorch tensor.

    A tensor may have a gradient, a device, or a type of float that NumPy lacks.
    """
    if is_tensor(nest):
        return (nest.float() if "bfloat16" in str(nest.dtype) else nest).numpy(force=True)
    if isinstance(nest, Mapping):
        return {name: without_tensors(part) for name, part in nest.items()}
    if type(nest) in (tuple, list) and nest and not np.isscalar(nest[0]):
        return type(nest)(map(without_tensors, nest))
    return nest


def with_plain_gaps(column: pd.Series) -> pd.Series:
    """Return a nullable boolean or integer column with None or NaN in place of `pd.NA`.

    Booleans become objects, and integers become floats unless that would round some. Any other
    column is returned as it is.
    """
    if isinstance(column.dtype, pd.BooleanDtype):
        return column.astype(object).where(column.notna(), None)
    if isinstance(column.array, pd.arrays.IntegerArray) and not (column.abs() >= EXACT_UP_TO).any():
        return column.astype(float)
    return column


def _column(column: nw.Series[Any]) -> pd.Series:
    """Convert a column to pandas without `to_pandas`, for which polars needs Arrow."""
    has_gaps = column.dtype.is_integer() and column.null_count()
    values = pd.array(column.to_list()) if has_gaps else column.to_numpy()
    is_categorical = column.dtype in (nw.Categorical, nw.Enum)
    return with_plain_gaps(
        pd.Series(values, None, "category" if is_categorical else None, column.name or None)
    )


def key_of(name: str) -> str:
    """Return a key shared by texts that differ only in case, spacing or their letters' coding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def as_texts(column: pd.Series, stripped: bool = True) -> pd.Series:
    """Return a column as text, "" where missing. A whole number has no ".0", whatever its type."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(_text).astype(str)
    return column.fillna("").str.strip() if stripped else column.fillna("")


def parse_numbers(column: pd.Series, decimal: str) -> pd.Series:
    """Return a column as floats, in which True is 1.

    What is not a number, such as one with the other decimal mark, becomes NaN.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    if decimal == "." and isinstance(column.dtype, pd.StringDtype):
        with suppress(ValueError, OverflowError):  # plain numbers need none of the steps below
            numbers = pd.to_numeric(column.to_numpy(object, na_value=np.nan))
            return pd.Series(numbers.astype(float), column.index)
    # With a decimal comma the two marks swap, so that "1.5" fails to parse. The Unicode minus
    # becomes "-" in either case.
    marks = str.maketrans(",.−", ".,-") if decimal == "," else str.maketrans("−", "-")
    codes, distinct = pd.factorize(as_texts(column))
    normalised = pd.Series(distinct).str.translate(marks).str.lower().replace(_TRUTHS)
    return pd.Series(
        pd.to_numeric(normalised, errors="coerce").to_numpy(float)[codes], column.index
    )


def interval_of(text: str) -> Any:
    """Return the `pd.Interval` of numbers that is written so, or else the text."""
    if not (match := re.fullmatch(r"([(\[])([-+.\de]+|-?inf), ([-+.\de]+|inf)([)\]])", text)):
        return text
    sides = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}
    return pd.Interval(*map(pd.to_numeric, match.group(2, 3)), sides[match[1] + match[4]])


def unique_names(names: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return the names made unique, and for each new name the one that it repeats.

    A second "a" becomes "a.1", as in pandas, or "a.2" if that is taken too.
    """
    unique = []
    repeats = {}
    taken = set(names)
    count = Counter[str]()
    for name in names:
        unique_name = name
        while count[name] and unique_name in taken:
            unique_name = f"{name}.{count[name]}"
            count[name] += 1
        if unique_name != name:
            repeats[unique_name] = name
        count[name] = max(count[name], 1)
        taken.add(unique_name)
        unique.append(unique_name)
    return unique, repeats


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the table's rows as JSON takes them, with None for what is missing."""
    # pandas' own `where` and `to_dict` take milliseconds for each table, however small.
    cells = table.to_numpy(object, copy=True)
    cells[pd.isna(cells)] = None
    names = table.columns.tolist()
    return [
        {
            name: cell.item() if isinstance(cell, np.generic) else cell
            for name, cell in zip(names, row, strict=True)
        }
        for row in cells.tolist()
    ]


def write_table(path: Path, table: pd.DataFrame | Iterable[pd.DataFrame]) -> None:
    """Write a table as CSV, whole or in parts.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    with writing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for number, part in enumerate([table] if isinstance(table, pd.DataFrame) else table):
            _without_formulas(part).to_csv(file, index=False, header=not number)


def csv_text(table: pd.DataFrame) -> str:
    """Return a table as the CSV that `write_table` writes."""
    return _without_formulas(table).to_csv(index=False)


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    safe = table.rename(columns=_escape_formula)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, safe.iloc[:, position].map(_escape_formula))
    return safe


def _text(value: Any) -> str:
    """Return one cell as text: "" if it is missing, and without ".0" if it is a whole number."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return str(int(value) if is_whole else value)


def _escape_formula(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula and not _NEGATIVE_NUMBER.fullmatch(str(value)) else value


def is_number(cell: str) -> bool:
    """Return whether a cell is written as a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))
