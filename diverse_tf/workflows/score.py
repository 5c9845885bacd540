"""A set's members, applied to new rows a part at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations, Texts
from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.datasets import rows_of
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.tables import Table, as_table
from diverse_tf.errors import DiverseError, warn
from diverse_tf.runs.run import Run
from diverse_tf.sets.churn import with_forecast
from diverse_tf.sets.members import Members
from diverse_tf.sets.spill import check_size


def scored(
    run: Run, members: Members, parts: Iterable[Any], id_column: Any
) -> Iterator[pd.DataFrame]:
    """The lines of `samples` for each of `parts`."""
    found, first = run.rashomon_set, 0
    runs = _predicted(run.annotations, members, parts, id_column)
    for predictions, ids in runs if found.task.top_share is None else [_together(runs)]:
        own = replace(found, reference=predictions[0], predictions=predictions[1:], labels=None)
        table = with_forecast(own.samples, own, run.summary)
        table = table.drop(columns=table.filter(regex="^label").columns)
        table["row"] += first
        first += len(table)
        yield run.annotations.describing(table, ids, found.task)


def _predicted(
    notes: Annotations, members: Members, parts: Iterable[Any], id_column: Any
) -> Iterator[tuple[np.ndarray, Texts]]:
    reader = members.reader(notes)
    for number, part in enumerate(parts):
        x, ids = _new_rows(reader, notes, part, id_column, quiet=number > 0)
        end = 0
        for predictions in members.predict(x, notes.divide_by):
            own = slice(end, end := end + predictions.shape[1])
            yield predictions, {name: values[own] for name, values in ids.items()}


def _together(runs: Iterable[tuple[np.ndarray, Texts]]) -> tuple[np.ndarray, Texts]:
    """A row's rank depends on all the others."""
    parts: list[np.ndarray] = []
    ids: Texts = {}
    for predictions, own in runs:
        parts.append(predictions)
        check_size(len(predictions), sum(part.shape[1] for part in parts), predictions[0, 0].size)
        for name, values in own.items():
            ids.setdefault(name, []).extend(values)
    return np.concatenate(parts, axis=1), ids


def _new_rows(
    reader: TableReader, notes: Annotations, data: Any, id_column: Any, quiet: bool
) -> tuple[Any, Texts]:
    table = as_table(rows_of(data, "x"), "x")
    if not isinstance(table, Table):
        if id_column is not None:
            raise DiverseError("An id column needs a table.")
        return table, {}
    names = [name for name in notes.ids if table.get(name)] if id_column is None else [id_column]
    if reader.feeds is None:
        reader = reader.for_table(table, ColumnRoles(taken=[*map(table.find, names)]))
        if not quiet and any(len(feed.columns) > 1 for feed in reader.feeds or ()):
            warn("The audit was given arrays, so these columns are taken in the order they come.")
    x = reader.read(table.as_written() if notes.keeps_spaces else table, quiet)
    return x, {name: table.texts(name).tolist() for name in names}
