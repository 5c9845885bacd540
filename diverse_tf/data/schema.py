"""The types of the columns that a model reads, and files read by them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.column_types import NUMBER, TEXT, ColumnType
from diverse_tf.data.tables import Table

Schema = Mapping[str, ColumnType]  # by the column's name


class Learnt(NamedTuple):
    """The categories that a step of a model has learnt for a column.

    Attributes:
        categories: None if the step keeps only that the column is text.
        is_direct: whether the step reads the column itself, and not what other steps make of it.
    """

    column: Any
    categories: Sequence[Any] | None
    is_direct: bool = True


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
    table: Table, names: Sequence[str], learnt: Iterable[Learnt]
) -> dict[str, ColumnType]:
    """Return the types that pandas would give these columns, unless the model has learnt others."""
    typed = table.typed([*map(table.find, names)]).set_axis(list(names), axis=1)
    types = {name: own.for_any_value() for name, own in schema_of([typed]).items()}
    asked = {table.find(name): name for name in names}
    for column, categories, is_direct in sorted(learnt, key=lambda own: own.is_direct):
        if (found := table.get(column) or "") not in asked:
            continue
        own = (
            ColumnType(TEXT, "object")
            if categories is None
            else ColumnType.of_categories(categories)
        )
        if own and own.kind == TEXT and (is_direct or own.fits(table, found)):
            types[asked[found]] = own if is_direct else replace(own, is_closed=False)
    return types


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
