"""Find the types of the columns that a model reads, and read files by them."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.cell_parsing import LEAST_GROUPED_SIZE
from diverse_tf.data.column_types import NUMBER, TEXT, TIME, ColumnType
from diverse_tf.data.columns import Feed
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, caveat, listing

Schema = Mapping[str, ColumnType]  # by the column's name

_TRIAL_ROWS = 32
_INSPECTED_ROWS = 1000
_LARGEST_AMOUNT = 1e12  # beyond it are ids, which are read exactly
_ISO_TIME = r"\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+)?"


class Learnt(NamedTuple):
    """Holds the categories that a step of a model has learnt for a column.

    Attributes:
        is_direct: whether the step reads the column itself, and not what other steps make of it.
        are_all: whether it has no categories besides these, and not only none that can be read.
    """

    column: Any
    categories: Sequence[Any]
    is_direct: bool = True
    are_all: bool = True


def schema_of(frames: Iterable[pd.DataFrame]) -> dict[str, ColumnType]:
    """Return the types of the columns, which all these frames have in the same order.

    The frames are the splits of one data set. A column that no file could hold is left out.
    """
    all_frames = [*frames]
    types = {}
    for position, name in enumerate(all_frames[0].columns):
        parts = [frame.iloc[:, position] for frame in all_frames]
        first = parts[0]
        is_text = first.dtype.kind == "O" and not isinstance(first.dtype, pd.CategoricalDtype)
        # Plain text takes its known values from every frame. Other types need only the first.
        if column_type := ColumnType.of(pd.concat(parts) if is_text else first):
            has_gaps = any(part.hasnans for part in parts)
            has_infinity = column_type.kind == NUMBER and any(map(_has_infinity, parts))
            types[str(name)] = replace(column_type, has_gaps=has_gaps, has_infinity=has_infinity)
    return types


def _has_infinity(column: pd.Series) -> bool:
    return column.dtype.kind not in "iu" and bool(((column == np.inf) | (column == -np.inf)).any())


def schema_of_feeds(
    feeds: Sequence[Feed], tables: Mapping[str, Table], x_as_read: Mapping[str, Any]
) -> dict[str, ColumnType]:
    """Return the types of the feeds' columns that hold texts or large numbers.

    Args:
        tables: each split's table.
        x_as_read: each split's x as it was read. A DataFrame's own types are kept for its texts.
    """
    text_types = _schema_of_texts(feeds, tables, x_as_read)
    number_types = _schema_of_large_numbers(feeds, tables)
    return text_types | number_types


def _schema_of_texts(
    feeds: Sequence[Feed], tables: Mapping[str, Table], x_as_read: Mapping[str, Any]
) -> dict[str, ColumnType]:
    """Return the types of the columns that the model takes as they are. The rest are numbers."""
    names = [name for feed in feeds if feed.is_text for name in feed.columns]
    if not names:
        return {}
    frames = []
    for split, table in tables.items():
        x = x_as_read[split]
        source = Table.of(x, split) if isinstance(x, pd.DataFrame) else table
        frames.append(source.only(names).cells.set_axis(names, axis=1))
    return schema_of(frames)


def _schema_of_large_numbers(
    feeds: Sequence[Feed], tables: Mapping[str, Table]
) -> dict[str, ColumnType]:
    """Return types for the large columns of the feeds that take only numbers, as a network's do.

    A type records its column's typical size, by which a later file's 38.057 is known for 38057
    with a thousands separator, and refused.
    """
    names = [name for feed in feeds if not feed.is_text for name in feed.columns]
    if not names:
        return {}
    numbers = next(iter(tables.values())).where(slice(_INSPECTED_ROWS)).numbers(names)
    largest = numbers.set_axis(names, axis=1).abs().max()
    large = [*largest[largest.between(LEAST_GROUPED_SIZE, _LARGEST_AMOUNT)].index]
    return schema_of([numbers.set_axis(names, axis=1)[large]])


def schema_of_a_file(
    table: Table, names: Sequence[str], learnt: Iterable[Learnt], run: Callable[[Table], Any]
) -> dict[str, ColumnType]:
    """Return the types in which to give the columns `names` of a text file to a model.

    They are those that pandas would infer, with two exceptions. A column is text if an encoder of
    the model has `learnt` text categories for it, and dates are parsed if the model fails
    otherwise. `run` tests that: it runs the model on a table that has been read by a schema. A
    caveat is recorded for codes that lose their leading zeros.
    """
    typed = table.typed([*map(table.find, names)]).set_axis(list(names), axis=1)
    types = {name: column_type.for_any_value() for name, column_type in schema_of([typed]).items()}
    name_by_header = {table.find(name): name for name in names}
    learnt_names = set()
    # Steps that read a column directly come last, so that their categories win.
    for column, categories, is_direct, are_all in sorted(learnt, key=lambda step: step.is_direct):
        header = table.get(column) or ""
        if header not in name_by_header:
            continue
        name = name_by_header[header]
        learnt_names.add(name)
        column_type = (
            ColumnType.of_categories(categories) if len(categories) else ColumnType(TEXT, "object")
        )
        # A later step may have learnt other values under this name, so the file must bear it out.
        if (
            column_type
            and column_type.kind == TEXT
            and (is_direct or column_type.fits(table, header))
        ):
            types[name] = replace(column_type, is_closed=is_direct and are_all)
    numbers = [
        name
        for name, column_type in types.items()
        if column_type.kind == NUMBER and name not in learnt_names
    ]
    _note_codes(table, numbers)
    texts = [
        name
        for name, column_type in types.items()
        if column_type.kind == TEXT and name not in learnt_names
    ]
    return types | _as_dates(table, texts, types, run)


def _note_codes(table: Table, numbers: Sequence[str]) -> None:
    """Record a caveat for columns that are read as numbers, but written as codes are."""
    first_rows = table.where(slice(_INSPECTED_ROWS))
    if codes := [name for name in numbers if first_rows.texts(name).str.fullmatch(r"0\d+").any()]:
        caveat(
            "codes_as_numbers",
            f"In {table.source}, the leading zeros of {listing(codes)} are dropped, as pandas "
            "drops them. If the model reads such a column as text, use Parquet or a DataFrame.",
        )


def _as_dates(
    table: Table, texts: Sequence[str], types: Schema, run: Callable[[Table], Any]
) -> dict[str, ColumnType]:
    """Return types for the columns of dates, if the model runs only once those are parsed.

    `texts` are the text columns that may hold dates, and `types` is the schema so far. `run` runs
    the model on a table, and is tried on a few rows with the dates as text and as times.
    """
    first_rows = table.where(slice(_INSPECTED_ROWS))
    trial_rows = table.where(slice(_TRIAL_ROWS))
    dates = {
        name: ColumnType(TIME, "datetime64[us]")
        for name in texts
        if first_rows.texts(name).str.fullmatch(f"|{_ISO_TIME}").all()
    }

    def runs_with(schema: Schema) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                run(read_by(schema, trial_rows, is_a_later_part=True))
        except DiverseError:
            return False
        return True

    return dates if dates and not runs_with(types) and runs_with({**types, **dates}) else {}


def read_by(schema: Schema, table: Table, is_a_later_part: bool = False) -> Table:
    """Return a file's table with the schema's columns converted to their types.

    Its `headers` then give those columns the schema's names. A DataFrame is left as it is, since
    its values are those that the model would get. `is_a_later_part` says that the table goes on
    from earlier rows, and may be too short to be refused for its unknown values.
    """
    if table.headers is not None or not schema:
        return table
    headers = {table.find(name): name for name in schema}
    cells = table.cells.copy(deep=False)
    for header, name in headers.items():
        cells[header] = schema[name].read(table, header, is_a_later_part)
    return replace(table, cells=cells, headers=headers, unstripped=None)


def learnt_by(step: Any, columns: Sequence[Any], is_direct: bool = True) -> Iterator[Learnt]:
    """Yield the categories that the encoders in a fitted transformer have learnt, by column.

    This searches pipelines, feature unions and column transformers to any depth. `columns` are what
    `step` is given, and `is_direct` says that no earlier step has transformed them.
    """
    columns = [*getattr(step, "feature_names_in_", columns)]
    if hasattr(step, "steps"):
        yield from learnt_in_turn([part for _, part in step.steps], columns, is_direct)
    if (inner := getattr(step, "_preprocessor", None)) is not None:  # of HistGradientBoosting
        yield from learnt_by(inner, columns, is_direct)
    for _, part in getattr(step, "transformer_list", ()):
        yield from learnt_by(part, columns, is_direct)
    for _, part, selection in getattr(step, "transformers_", ()):
        yield from learnt_by(part, _selected_columns(columns, selection), is_direct)
    # A ColumnTransformer names its outputs as in "encoder__city".
    names = columns if is_direct else [str(name).rpartition("__")[2] for name in columns]
    categories = getattr(step, "categories_", ())
    if len(categories) == len(names):
        for name, column_categories in zip(names, categories, strict=True):
            yield Learnt(name, column_categories, is_direct)
    # The encoders of category_encoders begin with one that numbers the categories.
    numbering = getattr(getattr(step, "ordinal_encoder", step), "mapping", None)
    if isinstance(numbering, list):
        for encoding in numbering:
            if isinstance(encoding, dict) and isinstance(encoding.get("mapping"), pd.Series):
                yield Learnt(encoding["col"], encoding["mapping"].index, is_direct)


def learnt_in_turn(
    steps: Sequence[Any], columns: Sequence[Any], is_direct: bool = True
) -> Iterator[Learnt]:
    """Yield what a pipeline's steps have learnt. Only the first reads the columns directly."""
    for position, step in enumerate(steps):
        yield from learnt_by(step, columns, is_direct and not position)


def _selected_columns(columns: Sequence[Any], selection: Any) -> list[Any]:
    """Return the names of the columns that a part of a ColumnTransformer is given."""
    if not isinstance(selection, slice) and all(
        isinstance(column, str) for column in np.ravel(selection)
    ):
        return np.ravel(selection).tolist()
    try:
        return np.atleast_1d(np.array(columns, object)[selection]).tolist()
    except (IndexError, TypeError):  # an earlier step has made other columns
        return []
