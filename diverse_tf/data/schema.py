"""The types of the columns that a model reads, and files read by them."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.column_types import NUMBER, TEXT, TIME, ColumnType
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, caveat, listing

Schema = Mapping[str, ColumnType]  # by the column's name

_TRIAL_ROWS = 32
_LOOKED_AT = 1000
_ISO_TIME = r"\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+)?"


class Learnt(NamedTuple):
    """The categories that a step of a model has learnt for a column.

    Attributes:
        is_direct: whether the step reads the column itself, and not what other steps make of it.
        are_all: whether it has no categories besides these, and not only none that can be read.
    """

    column: Any
    categories: Sequence[Any]
    is_direct: bool = True
    are_all: bool = True


def schema_of(frames: Iterable[pd.DataFrame]) -> dict[str, ColumnType]:
    """Return the types of the columns, which all these frames have in the same order."""
    every, types = [*frames], {}
    for place, name in enumerate(every[0].columns):
        first, *_ = parts = [frame.iloc[:, place] for frame in every]
        is_text = first.dtype.kind == "O" and not isinstance(first.dtype, pd.CategoricalDtype)
        if own := ColumnType.of(pd.concat(parts) if is_text else first):
            has_gaps = any(part.hasnans for part in parts)
            has_infinity = own.kind == NUMBER and any(map(_has_infinity, parts))
            types[str(name)] = replace(own, has_gaps=has_gaps, has_infinity=has_infinity)
    return types


def _has_infinity(column: pd.Series) -> bool:
    return column.dtype.kind not in "iu" and bool(((column == np.inf) | (column == -np.inf)).any())


def schema_of_a_file(
    table: Table, names: Sequence[str], learnt: Iterable[Learnt], run: Callable[[Table], Any]
) -> dict[str, ColumnType]:
    """Return the types that pandas would give these columns, unless the model needs others.

    Args:
        run: runs the model on a table that has been read by a schema.
    """
    typed = table.typed([*map(table.find, names)]).set_axis(list(names), axis=1)
    types = {name: own.for_any_value() for name, own in schema_of([typed]).items()}
    asked, told = {table.find(name): name for name in names}, set()
    for column, categories, is_direct, are_all in sorted(learnt, key=lambda own: own.is_direct):
        if (found := table.get(column) or "") not in asked:
            continue
        told.add(name := asked[found])
        own = (
            ColumnType.of_categories(categories) if len(categories) else ColumnType(TEXT, "object")
        )
        if own and own.kind == TEXT and (is_direct or own.fits(table, found)):
            types[name] = replace(own, is_closed=is_direct and are_all)
    _note_codes(table, [k for k, own in types.items() if own.kind == NUMBER and k not in told])
    texts = [name for name, own in types.items() if own.kind == TEXT and name not in told]
    return types | _as_dates(table, texts, types, run)


def _note_codes(table: Table, numbers: Sequence[str]) -> None:
    """Record a caveat for columns that are read as numbers, but written as codes are."""
    first = table.where(slice(_LOOKED_AT))
    if codes := [name for name in numbers if first.texts(name).str.fullmatch(r"0\d+").any()]:
        caveat(
            "codes_as_numbers",
            f"In {table.source}, the leading zeros of {listing(codes)} are dropped, as pandas "
            "drops them. If the model reads such a column as text, use Parquet or a DataFrame.",
        )


def _as_dates(
    table: Table, texts: Sequence[str], types: Schema, run: Callable[[Table], Any]
) -> dict[str, ColumnType]:
    """Return types for the columns of dates, if the model runs only once those are parsed."""
    first, few = table.where(slice(_LOOKED_AT)), table.where(slice(_TRIAL_ROWS))
    dates = {
        name: ColumnType(TIME, "datetime64[us]")
        for name in texts
        if first.texts(name).str.fullmatch(f"|{_ISO_TIME}").all()
    }

    def runs_with(schema: Schema) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                run(read_by(schema, few, is_a_later_part=True))
        except DiverseError:
            return False
        return True

    return dates if dates and not runs_with(types) and runs_with({**types, **dates}) else {}


def read_by(schema: Schema, table: Table, is_a_later_part: bool = False) -> Table:
    """Return a file's table with these columns typed, and named as in the schema.

    A DataFrame is left as it is, since its values are those that the model would get.
    """
    if table.headers is not None or not schema:
        return table
    headers = {table.find(name): name for name in schema}
    cells = table.cells.copy(deep=False)
    for found, name in headers.items():
        cells[found] = schema[name].read(table, found, is_a_later_part)
    return replace(table, cells=cells, headers=headers, unstripped=None)


def learnt_by(step: Any, columns: Sequence[Any], is_direct: bool = True) -> Iterator[Learnt]:
    """Yield what the encoders in a fitted transformer have learnt. It is given these `columns`."""
    columns = [*getattr(step, "feature_names_in_", columns)]
    if hasattr(step, "steps"):
        yield from learnt_in_turn([own for _, own in step.steps], columns, is_direct)
    if (inner := getattr(step, "_preprocessor", None)) is not None:  # of HistGradientBoosting
        yield from learnt_by(inner, columns, is_direct)
    for _, part in getattr(step, "transformer_list", ()):
        yield from learnt_by(part, columns, is_direct)
    for _, part, chosen in getattr(step, "transformers_", ()):
        yield from learnt_by(part, _chosen(columns, chosen), is_direct)
    # A ColumnTransformer names its outputs as in "encoder__city".
    names = columns if is_direct else [str(name).rpartition("__")[2] for name in columns]
    if len(categories := getattr(step, "categories_", ())) == len(names):
        yield from (Learnt(*own, is_direct) for own in zip(names, categories, strict=True))
    # The encoders of category_encoders begin with one that numbers the categories.
    numbering = getattr(getattr(step, "ordinal_encoder", step), "mapping", None)
    for own in numbering if isinstance(numbering, list) else ():
        if isinstance(own, dict) and isinstance(own.get("mapping"), pd.Series):
            yield Learnt(own["col"], own["mapping"].index, is_direct)


def learnt_in_turn(
    steps: Sequence[Any], columns: Sequence[Any], is_direct: bool = True
) -> Iterator[Learnt]:
    """Yield what the steps of a pipeline have learnt."""
    for place, step in enumerate(steps):
        yield from learnt_by(step, columns, is_direct and not place)


def _chosen(columns: Sequence[Any], chosen: Any) -> list[Any]:
    """Return the names of the columns that a part of a ColumnTransformer is given."""
    if not isinstance(chosen, slice) and all(isinstance(own, str) for own in np.ravel(chosen)):
        return np.ravel(chosen).tolist()
    try:
        return np.atleast_1d(np.array(columns, object)[chosen]).tolist()
    except (IndexError, TypeError):  # an earlier step has made other columns
        return []
