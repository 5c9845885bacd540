"""A set's members, applied to new rows a part at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from diverse_tf.data.annotations import Annotations, Texts
from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.datasets import rows_of
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.tables import Table, as_table
from diverse_tf.errors import DiverseError, warn
from diverse_tf.runs.run import Run
from diverse_tf.sets.members import Members


def scored(
    run: Run, members: Members, parts: Iterable[Any], id_column: Any
) -> Iterator[pd.DataFrame]:
    """The lines of `samples` for each of `parts`."""
    notes, first = run.annotations, 0
    reader = members.reader(notes)
    for part in parts:
        x, ids = _new_rows(reader, notes, part, id_column, quiet=first > 0)
        start = first
        for probs in members.predict(x, notes.divide_by):
            found = replace(
                run.rashomon_set, reference=probs[0], predictions=probs[1:], labels=None
            )
            table = found.samples.drop(columns="label")
            table["row"] += first
            own = slice(first - start, (first := first + len(table)) - start)
            yield notes.describing(table, {name: values[own] for name, values in ids.items()})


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
