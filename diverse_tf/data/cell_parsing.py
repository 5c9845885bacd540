"""Parse a file's column as numbers, booleans, times or durations. Other cells become missing."""

import numpy as np
import pandas as pd

from diverse_tf.data.tables import EXACT_UP_TO, Table, parse_numbers
from diverse_tf.errors import DiverseError

LEAST_GROUPED_SIZE = 500  # numbers that are mostly smaller have no thousands to separate

_HAS_OFFSET = r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def numbers_in(table: Table, name: str) -> pd.Series:
    """Return floats, or whole numbers where a float would round some."""
    values = parse_numbers(table.cells[name], table.decimal)
    if np.isfinite(values).all() and (values.abs() >= EXACT_UP_TO).any():
        return pd.Series(table.exact_numbers([name])[:, 0], values.index).convert_dtypes()
    return values


def refuse_thousands(table: Table, name: str, typical_size: float) -> None:
    """Refuse a column whose numbers seem to be written with a thousands separator.

    38.057 or 38,057 could be about 38, or 38057. `typical_size` is the median size of this column's
    numbers in the run's own rows, and tells which of the two is meant.
    """
    cells = table.cells[name]
    if table.is_typed or cells.dtype.kind != "O" or typical_size < LEAST_GROUPED_SIZE:
        return
    is_marked = cells.str.contains("[.,]").to_numpy()
    if not is_marked.any() or not cells[is_marked].str.fullmatch(_THOUSANDS).all():
        return
    size = cells[is_marked].str.replace(",", ".").astype(float).abs().median()
    # On a log scale, √1000 is halfway between the two readings, `size` and 1000 times that.
    if size * 1000**0.5 < typical_size:
        row = int(is_marked.argmax())
        raise DiverseError(
            f"{table.cell(row, name)} holds {cells.iloc[row]!r}, where the run's numbers are "
            f"about {typical_size:.0f}. Save the column without thousands separators."
        )


def truths_in(table: Table, name: str) -> pd.Series:
    """Read true and false in any case, or 1 and 0."""
    return parse_numbers(table.cells[name], table.decimal).map({0: False, 1: True})


def durations_in(table: Table, name: str) -> pd.Series:
    """Read durations. A bare number is not one, since it has no unit."""
    texts = table.texts(name)
    return pd.to_timedelta(texts.where(texts.str.contains("[:A-Za-z]")), errors="coerce")


def times_in(table: Table, name: str, zone: object = None) -> pd.Series:
    """Read times with the year first, since 05/01/2020 may be in January or in May.

    A time without an offset is taken to be in the `zone`.

    `zone` is that of the model's own column. If it is None, a time with an offset is refused.
    """
    texts = table.texts(name)
    has_offset = texts.str.contains(_HAS_OFFSET)
    if zone is None and has_offset.any():
        raise DiverseError(
            f"{table.cell(int(has_offset.argmax()), name)} has a time zone, and the model was "
            "given times without one. Save it in the model's own time."
        )
    texts = texts.where(texts.str.match(r"\d{4}\D\d"))
    in_utc = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    as_written = in_utc.dt.tz_localize(None)
    if zone is None:
        return as_written
    local = as_written.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    return in_utc.dt.tz_convert(zone).where(has_offset, local)


def in_dtype(values: pd.Series, name: str) -> pd.Series:
    """Convert the values to the dtype called `name`, or leave them if that would change any.

    NumPy's integers and booleans cannot hold gaps, and no integer type holds a fraction or a number
    beyond its range.
    """
    dtype = pd.api.types.pandas_dtype(name)
    if dtype.kind in "iub" and values.hasnans and isinstance(dtype, np.dtype):
        return values
    if dtype.kind in "iu":
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        numbers = values.dropna()
        if (numbers % 1 != 0).any() or not numbers.between(limits.min, limits.max).all():
            return values
    return values.astype(dtype)
