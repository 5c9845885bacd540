"""A set's members, applied to new rows a part at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations, Texts
from diverse_tf.data.checks.totals import check_for_totals
from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.files.spill import check_size
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.preprocess import Preprocess
from diverse_tf.data.readers.datasets import rows_of
from diverse_tf.data.readers.folders import ID, checked_folder, is_path
from diverse_tf.data.readers.table_files import TableFile, table_parts
from diverse_tf.data.schema import read_by
from diverse_tf.data.tables import Table, as_table
from diverse_tf.errors import DiverseError, warn
from diverse_tf.models.members import Members
from diverse_tf.retraining.as_members import with_whole_ranges
from diverse_tf.retraining.churn import with_forecast
from diverse_tf.runs.run import Run
from diverse_tf.sets.rashomon_set import RashomonSet

# A run of rows: the predictions, the ids, and the `Members.own_decisions`.
Predicted = tuple[np.ndarray, Texts, list[np.ndarray | None]]


class OnNewRows(NamedTuple):
    """`left_out` are the predictions of a review's retrainings that are no members."""

    rashomon_set: RashomonSet
    ids: Texts
    left_out: np.ndarray


def scored(
    run: Run, members: Members, parts: Iterable[Any], id_column: Any, preprocess: Any
) -> Iterator[pd.DataFrame]:
    """The lines of `samples` for each of `parts`."""
    first = 0
    rows = read_parts(run, members, parts, id_column, preprocess)
    for own, ids, left_out in sets_on(run, members, rows):
        table = with_forecast(with_whole_ranges(own.samples, own.task, left_out), own, run.summary)
        table = table.drop(columns=table.filter(regex="^label").columns)
        table["row"] += first
        first += len(table)
        yield run.annotations.describing(table, ids, own.task)


def sets_on(run: Run, members: Members, rows: Iterable[tuple[Any, Texts]]) -> Iterator[OnNewRows]:
    """The run's set on one run of new rows after another."""
    found, runs = run.rashomon_set, _predicted(members, rows, run.annotations.divide_by)
    for predictions, ids, ruled in runs if found.task.top_share is None else [_together(runs)]:
        of_members, left_out = np.split(predictions[1:], [len(found)])
        new = {"reference": predictions[0], "predictions": of_members}
        moved = replace(found, **new, labels=None, own_decisions=None).with_rules(ruled)
        yield OnNewRows(moved, ids, left_out)


def reader_of(run: Run, members: Members, preprocess: Any) -> TableReader:
    if not (notes := run.annotations).is_preprocessed:
        return members.reader(notes)
    if preprocess is None:
        raise DiverseError(
            "This audit had a preprocess, which a run does not store. Give it again: "
            "--preprocess FILE.py:NAME, or dv.load(folder, preprocess=...)."
        )
    return Preprocess(preprocess, notes.feeds, notes.unread, notes.schema)


def read_parts(
    run: Run, members: Members, parts: Iterable[Any], id_column: Any, preprocess: Any
) -> Iterator[tuple[Any, Texts]]:
    """Each as an x, with its ids."""
    reader = reader_of(run, members, preprocess)

    def in_runs(part: Any) -> Iterable[Any]:
        numeric = partial(_numeric, reader, run.annotations, id_column)
        return table_parts(*part, numeric) if isinstance(part, TableFile) else [part]

    for number, part in enumerate(chain.from_iterable(map(in_runs, parts))):
        if is_path(part) and not run.annotations.is_preprocessed:
            yield from _images(run, checked_folder(part, "x"), id_column)
            continue
        if isinstance(part, Table):
            check_for_totals(part, is_whole=not number)
            part = as_learnt(run.annotations, part, is_a_later_part=number > 0)
        if isinstance(reader, Preprocess) and not number:
            reader.check_against(run.rows.get("examples"), part, run.annotations.divide_by)
        yield new_rows(reader, run.annotations, part, id_column, quiet=number > 0)


def _images(run: Run, folder: Path, id_column: Any) -> Iterator[tuple[Any, Texts]]:
    """At the size of the audit's own."""
    from diverse_tf.models.keras.images import ImageForm

    if id_column is not None:
        raise DiverseError("An id column needs a table. Images go by their file names.")
    if (rows := run.rows.get("examples", run.rows.get("validation"))) is None:
        raise DiverseError("examples.npz is missing from the run's folder. Restore it.")
    for x, files in ImageForm.of([array.shape for array in rows.inputs]).parts(folder):
        yield x, {ID: files}


def _predicted(
    members: Members, rows: Iterable[tuple[Any, Texts]], divide_by: float | None
) -> Iterator[Predicted]:
    for x, ids in rows:
        end, ruled = 0, members.own_decisions(x, divide_by)
        for predictions in members.predict(x, divide_by):
            own = slice(end, end := end + predictions.shape[1])
            decisions = [each if each is None else each[own] for each in ruled]
            yield predictions, {name: values[own] for name, values in ids.items()}, decisions


def _together(runs: Iterable[Predicted]) -> Predicted:
    """A row's rank depends on all the others."""
    parts: list[np.ndarray] = []
    ids: Texts = {}
    for predictions, own, _ in runs:
        parts.append(predictions)
        check_size(len(predictions), sum(part.shape[1] for part in parts), predictions[0, 0].size)
        for name, values in own.items():
            ids.setdefault(name, []).extend(values)
    return np.concatenate(parts, axis=1), ids, []


def as_learnt(notes: Annotations, rows: Any, is_a_later_part: bool = False) -> Any:
    """Return a file's table with the types of the run's columns, and any other rows as they are."""
    if not isinstance(rows, Table):
        return rows
    table = rows.as_written() if notes.keeps_spaces else rows
    return read_by(notes.schema, table, is_a_later_part)


def new_rows(
    reader: TableReader, notes: Annotations, data: Any, id_column: Any, quiet: bool
) -> tuple[Any, Texts]:
    table = as_table(rows_of(data, "x"), "x")
    if not isinstance(table, Table):
        if id_column is not None:
            raise DiverseError("An id column needs a table.")
        return table, {}
    if table is not data:
        check_for_totals(table, is_whole=not quiet)
    chosen, names = _for_table(reader, notes, id_column, table)
    if chosen is not reader and not quiet and any(len(f.columns) > 1 for f in chosen.feeds or ()):
        warn("The audit was given arrays, so these columns are taken in the order they come.")
    x = chosen.read(as_learnt(notes, table), quiet)
    return x, {name: table.texts(name).tolist() for name in names}


def _for_table(
    reader: TableReader, notes: Annotations, id_column: Any, table: Table
) -> tuple[TableReader, list[Any]]:
    """With its feeds, and the table's id column if it has one."""
    names = [name for name in notes.ids if table.get(name)] if id_column is None else [id_column]
    if reader.feeds is None:
        reader = reader.for_table(table, ColumnRoles(taken=[*map(table.find, names)]))
    return reader, names


def _numeric(reader: TableReader, notes: Annotations, id_column: Any, table: Table) -> set[str]:
    """The columns whose text does not matter. A preprocess tells 1 from 1.0, so it has none."""
    reader, ids = _for_table(reader, notes, id_column, table)
    feeds = [] if isinstance(reader, Preprocess) else reader.feeds or []
    texts, numbers = (
        {table.find(name) for feed in feeds if feed.is_text == is_text for name in feed.columns}
        for is_text in (True, False)
    )
    return numbers - texts - {*map(table.find, ids)}
