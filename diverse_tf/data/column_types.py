"""Record a column's type as the model was given it, and read a file's cells by it later.

A file does not say that 007 is a code and NA a region, and a spreadsheet rewrites such cells.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.cell_parsing import (
    durations_in,
    in_dtype,
    numbers_in,
    refuse_thousands,
    times_in,
    truths_in,
)
from diverse_tf.data.tables import Table, as_texts, interval_of, key_of
from diverse_tf.errors import DiverseError, listing, warn

NUMBER = "number"
BOOLEAN = "boolean"
TIME = "time"
DATE = "date"
DURATION = "duration"
TEXT = "text"

# By what `pd.api.types.infer_dtype` finds.
_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), NUMBER),
    **dict.fromkeys(("datetime64", "datetime"), TIME),
    **dict.fromkeys(("timedelta64", "timedelta"), DURATION),
    **dict.fromkeys(("string", "mixed", "mixed-integer"), TEXT),
    "boolean": BOOLEAN,
    "date": DATE,
}
_EXPECTED = {
    BOOLEAN: "true or false",
    TIME: "a date in the form 2020-01-31, or 2020-01-31 14:30",
    DATE: "a date in the form 2020-01-31",
    DURATION: "a duration in the form 2 days 03:00:00",
}
# What pandas reads as a missing value.
GAP_WORDS = (
    *("NA", "N/A", "n/a", "#NA", "#N/A", "#N/A N/A", "<NA>", "NULL", "null", "None"),
    *("NaN", "-NaN", "nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
_INTERVAL = "interval"  # the dtype of the categories that `pd.cut` makes
_MOST_CATEGORIES = 10_000
_MOST_SEEN_ONCE = 0.1  # of the cells. That is about the share of new cells that will be unknown.
_MOST_PATTERNS = 4
_LEAST_ROWS_TO_REFUSE_A_PART = 50
_MIDNIGHT = re.compile(r"(?<=\d{4}-\d\d-\d\d)[ t]00:00(:00(\.0+)?)?$")
_ISO_DATE = r"\d{4}-\d\d(-\d\d)?"


@dataclass(frozen=True)
class ColumnType:
    """Describes the type of one column, in plain JSON values.

    Attributes:
        dtype: that of pandas; for a categorical column, that of its categories.
        known: values that the column held. For a categorical one, its categories in order.
        is_closed: whether nearly all its values are among the `known`.
        is_ordered: for a categorical column whether it is, and else None.
        patterns: for text such as dates and codes, its forms with a 9 for each digit.
        keeps_spaces: whether its text has spaces around it.
        gap_is_none: whether what is missing is None, and not NaN. Encoders tell the two apart.
        has_gaps, has_infinity: whether the column may have those.
        typical_size: for numbers, the median size of those other than 0.
    """

    kind: str
    dtype: str
    known: list[Any] = field(default_factory=list)
    is_closed: bool = False
    is_ordered: bool | None = None
    patterns: list[str] = field(default_factory=list)
    keeps_spaces: bool = False
    gap_is_none: bool = False
    has_gaps: bool = True
    has_infinity: bool = True
    typical_size: float = 0

    @classmethod
    def of(cls, column: pd.Series) -> "ColumnType | None":
        """Return the type of a column, or None if no file could hold its values."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            category_type = cls.of_categories(column.cat.categories)
            return category_type and replace(category_type, is_ordered=bool(column.cat.ordered))
        is_missing = column.isna()
        values = column[~is_missing]
        kind = _KINDS.get(pd.api.types.infer_dtype(values))
        if kind is None or not len(values):
            return None
        has_none = (
            column.dtype == object and is_missing.any() and column[is_missing].iloc[0] is None
        )
        column_type = cls(kind, str(column.dtype), gap_is_none=bool(has_none))
        if kind == NUMBER:
            return replace(column_type, typical_size=_typical_size(values))
        return column_type._with_values(values) if kind == TEXT else column_type

    @classmethod
    def of_categories(cls, categories: Sequence[Any] | pd.Index) -> "ColumnType | None":
        """Return the type of a column that a model has learnt to have these categories."""
        column = pd.Series(categories)
        if pd.api.types.infer_dtype(column.dropna().astype(object)) == "interval":
            return cls(TEXT, _INTERVAL, [*map(str, column.dropna())], is_closed=True)
        column_type = cls.of(column)
        if column_type is None or column_type.kind not in (TEXT, NUMBER, BOOLEAN):
            return None
        known = [*map(_python_scalar, column.dropna())]
        return replace(column_type, known=known, is_closed=column_type.kind == TEXT, patterns=[])

    def for_any_value(self) -> "ColumnType":
        """Return this type without what it knows of which values are likely."""
        return ColumnType(self.kind, self.dtype, typical_size=self.typical_size)

    def fits(self, table: Table, name: str) -> bool:
        """Return whether most cells of the column `name`, blanks aside, are among the `known`."""
        written = as_texts(table.as_written().cells[name], stripped=False).value_counts()
        written = written[written.index.str.strip() != ""]
        is_known = self._matches(written.index.to_series()).notna()
        return bool(written[is_known].sum() > written.sum() / 2)

    def read(self, table: Table, name: str, is_a_later_part: bool = False) -> pd.Series:
        """Return a file's column in this type, or raise an error that says why it does not fit.

        It warns of gaps in a column that had none, and of text that is new to the model.
        `is_a_later_part` says that `table` goes on from earlier rows. It may then be only a few
        rows, which are not refused for being mostly new.
        """
        if self.kind == TEXT:
            values = self._texts(
                table, name, _LEAST_ROWS_TO_REFUSE_A_PART if is_a_later_part else 1
            )
        else:
            values = self._parsed(table, name)
        if not self.has_gaps and (is_gap := values.isna().to_numpy()).any():
            warn(
                f"{table.cell(int(is_gap.argmax()), name)} has no value. That column has "
                f"{is_gap.sum():,} such cells here, and had none in the run's own rows."
            )
        if self.dtype == _INTERVAL:
            values = values.map(interval_of, na_action="ignore").astype(object)
        if self.is_ordered is not None:
            return self._categorical(values)
        if values.dtype == object:
            return values.where(values.notna(), None if self.gap_is_none else np.nan)
        return values

    def restored(self, array: np.ndarray) -> Any:
        """Return a column that has been an array, in the dtype that NumPy could not keep."""
        if self.is_ordered is not None:
            return self._categorical(pd.Series(array)).array
        if array.dtype != object:
            return array
        return pd.Series(array, dtype=object).astype(self._dtype).array

    def _categorical(self, values: pd.Series) -> pd.Series:
        known = map(interval_of, self.known) if self.dtype == _INTERVAL else self.known
        categories = dict.fromkeys([*known, *values.dropna().unique()])
        return values.astype(pd.CategoricalDtype([*categories], self.is_ordered))

    def _with_values(self, values: pd.Series) -> "ColumnType | None":
        """Return this text type with what its `values` show, or None if no file could hold them.

        Where values repeat, as categories do, they become the `known` and the type `is_closed`.
        Otherwise it keeps their `patterns`, if those are few, and of the values only those such as
        "NA" that a file's reader would take for gaps.
        """
        if self.dtype == "object" and not all(map(_is_json_type, {*map(type, values)})):
            return None
        counts = values.value_counts()
        texts = as_texts(counts.index.to_series(), stripped=False)
        column_type = replace(self, keeps_spaces=bool((texts != texts.str.strip()).any()))
        if len(counts) <= _MOST_CATEGORIES and (counts == 1).sum() <= _MOST_SEEN_ONCE * len(values):
            return replace(column_type, known=[*map(_python_scalar, counts.index)], is_closed=True)
        is_a_gap_word = texts.str.strip().isin(("", *GAP_WORDS))
        patterns = _patterns(texts[~is_a_gap_word]).unique().tolist()
        patterns = patterns if len(patterns) <= _MOST_PATTERNS else []
        return replace(column_type, known=texts[is_a_gap_word].tolist(), patterns=patterns)

    def _texts(self, table: Table, name: str, least_rows: int) -> pd.Series:
        """Read a text column, and give each cell the spelling that the model knows, if any.

        Values that are new to the model cause a warning. If most cells are new, and there are at
        least `least_rows`, the column may be refused. Without a closed list of values, only text
        that fits none of the `patterns` counts as new.
        """
        cells = table.as_written().cells[name].dropna()
        # Each distinct text is handled once, and `codes` spreads the results over the rows.
        codes, distinct = pd.factorize(as_texts(cells, stripped=False))
        written = pd.Series(distinct, dtype=str)
        stripped = written.str.strip()
        matches = self._matches(written)
        # In a text file, a word such as "NA" is a gap, unless the model knows it as a value.
        is_gap = matches.isna() & stripped.isin(("", *GAP_WORDS)) & (not table.is_typed)
        has_spaces = self.keeps_spaces or table.unstripped is None
        new_texts = self._as_patterned(written if has_spaces else stripped)
        is_unknown = matches.isna() & ~is_gap
        if not self.is_closed:
            is_unknown &= bool(self.patterns) & ~_patterns(new_texts).isin(self.patterns)
        if is_unknown.any():
            row_counts = pd.Series(np.bincount(codes))
            is_mostly_unknown = (
                row_counts[is_unknown].sum() > row_counts[~is_gap].sum() / 2
                and len(codes) >= least_rows
            )
            self._report_unknown(
                f"{table.source}, column {name!r}", new_texts[is_unknown], is_mostly_unknown
            )
        values = matches.where(matches.notna(), new_texts.astype(object)).mask(is_gap)
        values = values.take(codes).set_axis(cells.index).reindex(table.cells.index)
        return values.astype(self._dtype)

    @property
    def _dtype(self) -> str:
        # Before pandas 3, "str" would spell out what is missing.
        is_unknown = self.dtype == "str" and pd.Series([""]).dtype == object
        return "object" if is_unknown or self.dtype == _INTERVAL else self.dtype

    def _matches(self, written: pd.Series) -> pd.Series:
        """Return the known value that each text stands for.

        That is the same text, or else the only one that differs from it in spacing, in case, or as
        007 does from 7.
        """
        known = pd.Series(self.known, dtype=object)
        texts = as_texts(known, stripped=False)
        matches = pd.Series(np.nan, written.index, object)
        for key in (str, str.strip, _loose_key) if self.is_closed else (str, str.strip):
            keys = texts.map(key)
            is_unique = ~keys.duplicated(keep=False)
            by_key = dict(zip(keys[is_unique], known[is_unique], strict=True))
            is_unmatched = matches.isna()
            matches[is_unmatched] = [by_key.get(key(text)) for text in written[is_unmatched]]
        return matches

    def _as_patterned(self, texts: pd.Series) -> pd.Series:
        """Undo what a spreadsheet does to codes of one length, and to dates.

        Codes get their leading zeros back, and dates lose an added time of 00:00.
        """
        if len(self.patterns) == 1 and self.patterns[0].isdigit():
            return texts.mask(texts.str.fullmatch(r"\d+"), texts.str.zfill(len(self.patterns[0])))
        expected = self.known if self.is_closed else self.patterns
        are_days = expected and all(re.fullmatch(_ISO_DATE, str(example)) for example in expected)
        return texts.str.replace(_MIDNIGHT, "", regex=True) if are_days else texts

    def _report_unknown(self, place: str, unknown: pd.Series, is_mostly_unknown: bool) -> None:
        """Warn of values that the model does not know, or refuse a column that has mostly those.

        New dates in a known form only ever cause a warning, since later rows have later dates.
        `place` names the file and the column for the message.
        """
        expected = [str(value) for value in self.known] if self.is_closed else self.patterns
        known_kind = "the values" if self.is_closed else "text in the form"
        details = (
            f"such as {listing(unknown.str[:40], 3)}. It knows {known_kind} {listing(expected, 4)}"
        )
        are_dates = pd.Series([*expected, *unknown]).str.fullmatch(_ISO_DATE).all()
        if is_mostly_unknown and not (
            are_dates and {*_patterns(unknown)} <= {*_patterns(pd.Series(expected))}
        ):
            raise DiverseError(
                f"In {place}, most values are new to the model, {details}. Save them as it knows "
                "them. If they really are new, pass the rows from Python, as a DataFrame."
            )
        warn(f"In {place}, some values are new to the model, {details}. It gets them as they are.")

    def _parsed(self, table: Table, name: str) -> pd.Series:
        """Read a column that is not text, and name the first cell that cannot be parsed."""
        cells = table.cells[name]
        is_gap = cells.isna() | cells.isin(("", *GAP_WORDS))
        present = table.where(~is_gap.to_numpy()).only([name])
        values = self._values_in(present, name)
        if (is_bad := values.isna().to_numpy()).any():
            if self.kind == NUMBER:
                present.where(is_bad).numbers([name])  # it names the cell, and any option for it
            row = int(is_bad.argmax())
            text = present.texts(name).iloc[row]
            raise DiverseError(
                f"{present.cell(row, name)} holds {text[:40]!r}, not {_EXPECTED[self.kind]}."
            )
        return in_dtype(values.reindex(cells.index), self.dtype)

    def _values_in(self, table: Table, name: str) -> pd.Series:
        """Parse a column without gaps as this kind. A cell that does not fit becomes missing."""
        if self.kind == NUMBER:
            refuse_thousands(table, name, self.typical_size)
            values = numbers_in(table, name)
            return values if self.has_infinity else values.where(np.isfinite(values))
        if self.kind in (BOOLEAN, DURATION):
            return (truths_in if self.kind == BOOLEAN else durations_in)(table, name)
        times = times_in(table, name, getattr(pd.api.types.pandas_dtype(self.dtype), "tz", None))
        return times.dt.date.where(times.notna()) if self.kind == DATE else times


def _typical_size(numbers: pd.Series) -> float:
    sizes = np.abs(numbers.to_numpy(float))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    return float(f"{np.median(sizes):.2g}") if len(sizes) else 0.0


def _loose_key(text: str) -> Hashable:
    """Return a key that is the same for a text and for what a spreadsheet makes of it."""
    key = _MIDNIGHT.sub("", key_of(text))
    is_a_number = re.fullmatch(r"[-+]?\d{1,15}([.,]\d+)?(e[-+]?\d{1,2})?", key)
    return float(key.replace(",", ".")) if is_a_number else key


def _patterns(texts: pd.Series) -> pd.Series:
    return texts.str.strip().str.replace(r"\d", "9", regex=True)


def _is_json_type(kind: type) -> bool:
    return issubclass(kind, str | int | float | np.number | np.bool_)


def _python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
